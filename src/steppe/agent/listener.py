"""The agent's one port."""

import contextlib
import errno
import socket
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web

from steppe.model.errors import Conflict, Invalid

_BACKLOG = 4096  # nodes return together after a restart
_KEEP_ALIVE_SECONDS = 300.0
_LAST_REQUESTS_SECONDS = 1.0
_LONGEST_LINE_BYTES = 64 << 10  # filters travel in the URL

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


def bind(host: str, port: int) -> socket.socket:
    """Take the port at once, so that a clash shows before a long journal is read. Nothing is accepted yet."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(address)
        except OSError:
            listener.close()
            raise
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Conflict(f"Port {port} is in use. Stop what holds it, or choose another with -port.") from None
        raise Invalid(f"Cannot listen on {host}, port {port}: {error.strerror}. Check -bind and -port.") from None
    return listener


@contextlib.asynccontextmanager
async def serving(listener: socket.socket, handler: Handler) -> AsyncIterator[None]:
    # Cancelling a handler whose client has gone is safe: a change is applied in one step, and committed by others.
    server = web.Server(
        handler,
        handler_cancellation=True,
        access_log=None,
        keepalive_timeout=_KEEP_ALIVE_SECONDS,
        max_line_size=_LONGEST_LINE_BYTES,
    )
    runner = web.ServerRunner(server, shutdown_timeout=_LAST_REQUESTS_SECONDS)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=_BACKLOG).start()
        yield
    finally:
        await runner.cleanup()
