"""Sockets to the cluster: TLS, a proxy if the environment names one, and reuse."""

import base64
import contextlib
import errno
import http.client
import os
import select
import socket
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, unquote, urlsplit

from steppe.client.liveness import WatchedSocket
from steppe.client.settings import UNIX, ConnectionSettings

if TYPE_CHECKING:
    import ssl

_PROMPT_SECONDS = 2.0  # for one of several servers to show that it is alive
_PATIENT_SECONDS = 6.0  # for a server that has no rival, or that already has our request


class _Connection(http.client.HTTPConnection):
    """Unlike `HTTPSConnection`, it can check the certificate against a name other than the one it dials."""

    tls: "ssl.SSLContext | None" = None
    server_name = ""
    socket_path = ""  # in place of the host
    is_frozen: Callable[[], bool] | None = None

    def connect(self) -> None:
        if self.socket_path:
            self._connect_to_path()
        else:
            super().connect()
        if self.tls:
            self.sock = self.tls.wrap_socket(self.sock, server_hostname=self.server_name)
        else:
            self.sock = WatchedSocket(fileno=self.sock.detach())
        assert isinstance(self.sock, WatchedSocket)
        self.sock.watch(self.is_frozen, self.timeout)

    def _connect_to_path(self) -> None:
        """A socket's address has 107 bytes at most, and a task's folder may lie deeper than that."""
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        if not hasattr(os, "O_PATH"):
            return self.sock.connect(self.socket_path)
        descriptor = os.open(self.socket_path, os.O_PATH)
        try:
            return self.sock.connect(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)


class Connections:
    """Open connections to one address. Each has one user at a time, so threads may share the pool."""

    def __init__(self, settings: ConnectionSettings, address: str) -> None:
        self._socket_path = address.removeprefix(UNIX) if address.startswith(UNIX) else ""
        self._settings, self._url = settings, urlsplit("http://localhost" if self._socket_path else address)
        self.address, self.base = address, self._url.path
        self._has_rivals = len(settings.addresses) > 1
        self.connect_seconds = _PROMPT_SECONDS if self._has_rivals else _PATIENT_SECONDS
        self._idle: list[http.client.HTTPConnection] = []

    def take(self) -> tuple[http.client.HTTPConnection, bool]:
        """A connection, and whether it has been used before."""
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self._dial(), False
            if not _has_input(connection.sock):  # input on an idle connection is the server hanging up
                return connection, True
            connection.close()

    def give_back(self, connection: http.client.HTTPConnection) -> None:
        if connection.sock is not None:
            self._idle.append(connection)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def _dial(self) -> http.client.HTTPConnection:
        connection = self._unconnected(self.connect_seconds)
        connection.is_frozen = self._is_frozen
        try:
            connection.connect()
            if self._has_rivals:  # a server that is frozen accepts a connection, and would keep a write in doubt
                self._greet(connection)
                if connection.sock is None:
                    connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection

    def _is_frozen(self) -> bool:
        """Only silence counts. A server that refuses a connection may still be finishing what it has."""
        with contextlib.closing(self._unconnected(_PATIENT_SECONDS)) as connection:
            try:
                self._greet(connection)
            except (OSError, http.client.HTTPException) as error:
                return isinstance(error, TimeoutError) or getattr(error, "errno", 0) == errno.EHOSTUNREACH
        return False

    def _greet(self, connection: _Connection) -> None:
        """Every server answers this by itself, at once."""
        connection.request("GET", f"{self.base}/v1/regions")
        connection.getresponse().read()

    def _unconnected(self, seconds: float) -> _Connection:
        host = self._url.hostname or ""
        port = self._url.port or (443 if self._url.scheme == "https" else 80)
        if proxy := self._proxy:
            connection = _Connection(proxy.hostname or "", proxy.port or 80, timeout=seconds)
            connection.set_tunnel(host, port, _proxy_headers(proxy))
        else:
            connection = _Connection(host, port, timeout=seconds)
        connection.tls, connection.socket_path = self._tls, self._socket_path
        connection.server_name = self._settings.tls_server_name or host
        return connection

    @cached_property
    def _proxy(self) -> SplitResult | None:
        variable = f"{self._url.scheme}_proxy"
        proxy = os.environ.get(variable) or os.environ.get(variable.upper())
        host = self._url.hostname or ""
        if not proxy or host in ("localhost", "::1") or host.startswith("127."):
            return None
        from urllib.request import proxy_bypass  # slow to import, and seldom needed

        return None if proxy_bypass(self._url.netloc) else urlsplit(proxy if "://" in proxy else f"http://{proxy}")

    @cached_property
    def _tls(self) -> "ssl.SSLContext | None":
        if self._url.scheme != "https":
            return None
        from steppe.client.tls import WatchedTlsSocket, tls_context

        context = tls_context(self._settings)
        context.sslsocket_class = WatchedTlsSocket
        return context


def _proxy_headers(proxy: SplitResult) -> dict[str, str]:
    if not proxy.username:
        return {}
    login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


def _has_input(sock: socket.socket) -> bool:
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return bool(poll.poll(0))
