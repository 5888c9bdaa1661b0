"""TLS towards the cluster. It is slow to load, so only an address with https does that."""

import select
import socket
import ssl
from pathlib import Path
from typing import ClassVar

from steppe.client.liveness import WatchedSocket
from steppe.client.settings import ConnectionSettings
from steppe.model.errors import Invalid


class WatchedTlsSocket(WatchedSocket, ssl.SSLSocket):
    _AWAITED: ClassVar = {ssl.SSLWantReadError: select.POLLIN, ssl.SSLWantWriteError: select.POLLOUT}

    def shutdown(self, how: int) -> None:
        """`SSLSocket` first drops its encryption, and another thread's next send would leave as plain text."""
        socket.socket.shutdown(self, how)


def tls_context(settings: ConnectionSettings) -> ssl.SSLContext:
    if settings.client_key and not settings.client_cert:
        raise Invalid("A client key was given without its certificate. Give both.")
    try:
        context = ssl.create_default_context(cadata=_authorities(settings))
        if settings.client_cert:
            context.load_cert_chain(settings.client_cert, settings.client_key)
    except (OSError, ValueError) as error:
        files = filter(None, (settings.ca_cert or settings.ca_path, settings.client_cert, settings.client_key))
        raise Invalid(f"Cannot load the TLS files {', '.join(files)}: {error}") from None
    if settings.tls_skip_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _authorities(settings: ConnectionSettings) -> str | None:
    """The certificates in the CA file, or else the CA folder. OpenSSL's `capath` sees only files named by hash."""
    if not settings.ca_cert and not settings.ca_path:
        return None
    from steppe.config.tls import read_pem

    in_folder = filter(Path.is_file, Path(settings.ca_path or "").iterdir())
    text = "\n".join(map(read_pem, [Path(settings.ca_cert)] if settings.ca_cert else in_folder))
    if not text:
        raise ValueError("there is no certificate")
    return text
