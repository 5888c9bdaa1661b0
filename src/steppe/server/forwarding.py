"""Makes any server's address as good as the leader's. A lone server does without this altogether.

A standby answers for itself and for `?stale` reads. It passes all else to the leader as it came, with the caller's own
token, and signs who the caller is. While there is no leader, a request waits a little for one. A write is sent a
second time only when it is certain that the first did nothing.
"""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web

from steppe.link.dialer import DIRECT_HEADER, NOT_LEADER_STATUS
from steppe.link.messages import LINK_PATH
from steppe.link.relay import NO_LEADER_HEADER, ForwardedRequest, NotDelivered, OutcomeUnknown, Relay
from steppe.model.base import SECOND
from steppe.server.callers import ORIGIN, ORIGIN_HEADER, sign_origin
from steppe.server.peer import Peer
from steppe.server.staleness import OWN_PATHS, may_be_stale

FORWARDED_HEADER = "X-Steppe-Forwarded"  # with the id of the forwarding agent's node, if it has one
_BEYOND_LEASE_SECONDS = 3.0  # how much longer than a lease a request waits for a leader
_WITHOUT_STORE_SECONDS = 1.0  # how long while the store is away: a few polls, since it may be back already
_RETRY_SECONDS = 0.05

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Forwarder:
    def __init__(self, server: Peer, local: Handler, tls: ssl.SSLContext | None = None) -> None:
        """`tls` is for dialling a leader whose URL begins with https."""
        self.node_id = ""
        self._server, self._local, self._relay = server, local, Relay(tls)
        self._wait_seconds = server.settings.lease_ns / SECOND + _BEYOND_LEASE_SECONDS
        self._flights: dict[asyncio.Timeout, str] = {}  # forwarded requests in flight, and the leader of each

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        server = self._server
        if request.path in OWN_PATHS:
            return await self._local(request)
        if server.leads or (server.replica and may_be_stale(request)):
            led, response = server.leads, await self._local(request)
            if response.status != 503 or request.method != "GET" or (led and server.leads):
                return response
        if FORWARDED_HEADER in request.headers and not server.leads:
            return _no_leader(server.why_leaderless)
        if DIRECT_HEADER in request.headers and server.membership.leader_url:
            return web.Response(status=NOT_LEADER_STATUS, text="This server is not the leader.")
        return await self._find_leader(ForwardedRequest(request, {FORWARDED_HEADER: self.node_id}))

    async def run(self) -> None:
        """Abort the requests in flight to a leader that is frozen or cut off, since it closes no connection."""
        membership = self._server.membership
        try:
            while True:
                await membership.wait()
                lease = membership.survey.lease
                lost = {url for url in self._flights.values() if lease.holder and url != lease.url}
                # While the store is away nobody replaces a leader, and only asking it shows whether it is alive.
                if self._flights and membership.store_is_away and lease.url and await self._relay.is_silent(lease.url):
                    lost.add(lease.url)
                for flight, url in self._flights.items():
                    if url in lost and not flight.expired():
                        flight.reschedule(0)
        finally:
            await self._relay.close()

    async def _find_leader(self, passage: ForwardedRequest) -> web.StreamResponse:
        server, request, loop = self._server, passage.request, asyncio.get_running_loop()
        refused_at = None
        while True:
            if server.leads and passage.is_unread:
                return await self._local(request)
            why = server.why_leaderless
            if url := server.leader_url:  # our own, if we took over after the body had been read
                passage.headers[ORIGIN_HEADER] = sign_origin(request[ORIGIN], server.membership.survey.lease.holder)
                try:
                    async with self._flight(url):
                        return await self._relay.send(passage, url)
                except NotDelivered as error:
                    why = why if server.membership.trouble else str(error)
                except OutcomeUnknown as error:
                    if passage.response is not None:
                        return passage.cut_short()
                    if request.method != "GET":
                        return _unavailable(f"{error} The request was not confirmed; try it again shortly.")
                    why = f"No cluster leader. {error}"
            refused_at = refused_at or loop.time()
            patience = _WITHOUT_STORE_SECONDS if server.membership.store_is_away else self._wait_seconds
            # A node looks for the leader itself, and would rather find it than be passed on.
            if request.path == LINK_PATH or not passage.can_be_sent or loop.time() - refused_at >= patience:
                return _no_leader(why)
            await asyncio.sleep(_RETRY_SECONDS)

    @contextlib.asynccontextmanager
    async def _flight(self, url: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(None) as flight:
                self._flights[flight] = url
                try:
                    yield
                finally:
                    del self._flights[flight]
        except TimeoutError:
            raise OutcomeUnknown(f"The leader at {url} was replaced or fell silent before it had answered.") from None


def _no_leader(why: str) -> web.Response:
    """The 503 whose header tells a client that nothing was done, and that it may ask another server."""
    response = _unavailable(why)
    response.headers[NO_LEADER_HEADER] = "true"
    return response


def _unavailable(why: str) -> web.Response:
    return web.Response(status=503, text=why, headers={"Retry-After": "1", "X-Content-Type-Options": "nosniff"})
