"""Starting a server, its API, and the node that shares its process if there is one."""

import asyncio
import contextlib
import logging
import secrets
from typing import TYPE_CHECKING

from aiohttp import web
from msgspec.structs import replace

from steppe.agent import listener
from steppe.agent.exposure import check_exposure, known_names, renewable_context
from steppe.agent.gate import Gate, unknown_names
from steppe.agent.joining import advertised, make_peer
from steppe.agent.origins import Origins
from steppe.agent.process import StopEvent, running, tune_for_serving
from steppe.api.http.browsers import BrowserGuard
from steppe.api.http.call import AgentIdentity
from steppe.api.http.dispatch import Dispatcher, refusal_response
from steppe.api.http.load import LoadShedder
from steppe.api.http.routing import Router
from steppe.api.routes.table import ROUTES
from steppe.config.settings import AgentSettings
from steppe.config.tls import dialling_context
from steppe.garbage import collect_when_idle
from steppe.history.service import History
from steppe.journal.location import Location, open_journal
from steppe.link.messages import LINK_PATH
from steppe.model.access import digest_of
from steppe.model.errors import Unavailable
from steppe.server.forwarding import Forwarder
from steppe.server.keyring import Keyring
from steppe.server.peer import Peer
from steppe.server.server import Server
from steppe.ui.pages.table import PAGES
from steppe.ui.site import WebUi
from steppe.ui.trend_store import TrendStore

if TYPE_CHECKING:
    from steppe.node.agent import NodeAgent

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_log = logging.getLogger(__name__)


async def start_server(settings: AgentSettings, stack: contextlib.AsyncExitStack, stopping: StopEvent) -> str:
    """Returns the API's URL. Closing the stack stops it all."""
    assert settings.server is not None and settings.data_dir is not None
    tune_for_serving()
    await stack.enter_async_context(running(collect_when_idle(), stopping))
    port = stack.enter_context(listener.bind(settings.bind_address, settings.port))
    host, number = port.getsockname()[:2]
    check_exposure(settings, host)
    tls, scheme = (renewable_context(settings.tls), "https") if settings.tls else (None, "http")
    folder, own_token = settings.data_dir / "server", secrets.token_hex()
    settings = replace(settings, server=replace(settings.server, own_join_digest=digest_of(own_token)))
    assert settings.server is not None
    identity = AgentIdentity(
        settings.name, settings.datacenter, _ANY_ADDRESS.get(host, host), number, folder, dev=settings.dev
    )
    url = f"{scheme}://{identity.address}"

    location, keyring_file = (
        Location(str(folder), settings.server.store),
        settings.server.keyring_file or folder / "keyring",
    )
    history = History(settings.history, location, folder)
    server: Server
    if location.store:
        host, number = advertised(settings.advertise, host, number)
        identity = identity._replace(host=host, port=number)
        server = make_peer(settings, f"{scheme}://{identity.address}", folder, keyring_file, history.pin, stack)
    else:
        journal = await open_journal(location)
        stack.push_async_callback(journal.close)
        server = Server(journal, settings.server, settings.region, Keyring(keyring_file), history.pin)
    server.follower = history.follower
    origins = stack.enter_context(contextlib.closing(Origins()))
    gate = Gate(settings, origins, lambda: server.membership.survey.lease.holder if isinstance(server, Peer) else "")
    for name in unknown_names(settings.allowed_users):
        _log.warning('`allowed_users` lists "%s", which this machine does not know. Check its spelling.', name)
    await server.start()
    dispatcher = Dispatcher(Router([*ROUTES, *PAGES]), server, history, identity, LoadShedder(settings.limits))
    to_servers = dialling_context(settings.tls, settings.region) if isinstance(server, Peer) else None
    charts = TrendStore(server, folder / "charts", to_servers)
    site = WebUi(dispatcher, charts)
    guard = BrowserGuard(lambda: known_names(settings, server), has_tls=bool(tls))
    forwarder = None
    if isinstance(server, Peer):
        forwarder = Forwarder(server, site, to_servers)
    answer = forwarder or site
    open_to_all = asyncio.Event()

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        if objection := guard.objection(request):
            return refusal_response(403, objection)
        if (refusal := await gate.refusal(request)) is not None:
            return refusal
        # Our own node joins first, so that the very first job finds it.
        if not open_to_all.is_set() and request.path != LINK_PATH:
            await open_to_all.wait()
        return await answer(request)

    await stack.enter_async_context(running(history.run(), stopping))
    if forwarder:
        await stack.enter_async_context(running(forwarder.run(), stopping))
    await stack.enter_async_context(listener.serving(port, handle, tls, settings.limits.connections_per_client))
    await stack.enter_async_context(running(server.run(), stopping))
    await stack.enter_async_context(running(charts.run(), stopping))
    stack.push_async_callback(_finish_history, history, server)
    inward = settings.tls and replace(settings.tls, dials_itself=not (settings.node and settings.node.servers))
    if settings.node:
        from steppe.node.agent import NodeAgent

        # The leader that it must join may be another server, which does not know the token that this one made up.
        token = settings.node.join_token if forwarder else own_token
        node = NodeAgent(
            replace(
                settings,
                tls=inward,
                node=replace(settings.node, servers=(url, *settings.node.servers), join_token=token),
            )
        )
        dispatcher.identity = identity._replace(node_id=node.node_id)
        await stack.enter_async_context(running(node.run(), stopping))
        stack.push_async_callback(node.end_tasks if settings.dev else node.suspend_tasks_at_shutdown)
        stack.push_async_callback(lambda: node.drain_at_signal(stopping.signal))
        if forwarder:
            forwarder.node_id = node.node_id
        else:
            await _answered(node, stopping)
    open_to_all.set()
    if settings.demo:
        from steppe.sim.demo import run_demo

        demo = run_demo(server, url, dialling_context(inward, settings.region))
        await stack.enter_async_context(running(demo, stopping))
    if settings.server.acl and not forwarder and not server.runtime.state.bootstrapped_at:
        _log.info("Make the first token with `steppe acl bootstrap`, on this machine.")
    _log.info("Steppe is ready at %s, and its pages are at %s/ui/", url, url)
    return url


async def _finish_history(history: History, server: Server) -> None:
    with contextlib.suppress(Unavailable):
        await history.finish((server.replica or server.runtime).commits.applied)


async def _answered(node: "NodeAgent", stopping: asyncio.Event) -> None:
    """Until the node has joined or been refused. A server whose own node is refused must still serve a restore."""
    while not stopping.is_set() and not node.has_been_answered:
        await asyncio.sleep(0.005)
