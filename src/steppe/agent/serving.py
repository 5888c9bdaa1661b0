"""Starting a server, its API, and the node that shares its process if there is one."""

import asyncio
import contextlib
import logging

from aiohttp import web
from msgspec.structs import replace

from steppe.agent import listener
from steppe.agent.joining import advertised, make_peer
from steppe.agent.process import running, tune_for_serving
from steppe.api.http.call import Identity
from steppe.api.http.dispatch import Dispatcher
from steppe.api.http.routing import Router
from steppe.api.routes.table import ROUTES
from steppe.config.settings import AgentSettings
from steppe.history.service import History
from steppe.journal.location import Location, open_journal
from steppe.link.messages import LINK_PATH
from steppe.model.errors import Unavailable
from steppe.server.forwarding import Forwarder
from steppe.server.keyring import Keyring
from steppe.server.peer import Peer
from steppe.server.server import Server
from steppe.ui.pages.table import PAGES
from steppe.ui.site import Site

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_log = logging.getLogger(__name__)


async def start_server(settings: AgentSettings, stack: contextlib.AsyncExitStack, stopping: asyncio.Event) -> str:
    """Returns the API's URL. Closing the stack stops it all."""
    assert settings.server is not None and settings.data_dir is not None
    tune_for_serving()
    port = stack.enter_context(listener.bind(settings.bind_address, settings.port))
    host, number = port.getsockname()[:2]
    identity = Identity(settings.name, settings.datacenter, _ANY_ADDRESS.get(host, host), number, dev=settings.dev)
    url = f"http://{identity.address}"

    folder = settings.data_dir / "server"
    location, keyring_file = (
        Location(str(folder), settings.server.store),
        settings.server.keyring_file or folder / "keyring",
    )
    history = History(settings.history, location, folder)
    server: Server
    if location.store:
        host, number = advertised(settings.advertise, host, number)
        identity = identity._replace(host=host, port=number)
        server = make_peer(settings, f"http://{identity.address}", folder, keyring_file, history.hold, stack)
    else:
        journal = await open_journal(location)
        stack.push_async_callback(journal.close)
        server = Server(journal, settings.server, settings.region, Keyring(keyring_file), history.hold)
    await server.start()
    dispatcher = Dispatcher(Router([*ROUTES, *PAGES]), server, history, identity)
    site = Site(dispatcher, server)
    forwarder = Forwarder(server, site) if isinstance(server, Peer) else None
    answer = forwarder or site
    open_to_all = asyncio.Event()

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        # Our own node joins first, so that the very first job finds it.
        if not open_to_all.is_set() and request.path != LINK_PATH:
            await open_to_all.wait()
        return await answer(request)

    await stack.enter_async_context(running(history.run(), stopping))
    if forwarder:
        await stack.enter_async_context(running(forwarder.run(), stopping))
    await stack.enter_async_context(listener.serving(port, handle))
    await stack.enter_async_context(running(server.run(), stopping))
    await stack.enter_async_context(running(site.trends.run(), stopping))
    stack.push_async_callback(_finish_history, history, server)
    if settings.node:
        from steppe.node.agent import NodeAgent

        node = NodeAgent(replace(settings, node=replace(settings.node, servers=(url, *settings.node.servers))))
        dispatcher.identity = identity._replace(node_id=node.node_id)
        await stack.enter_async_context(running(node.run(), stopping))
        if settings.dev:
            stack.push_async_callback(node.end_tasks)
        if forwarder:
            forwarder.node_id = node.node_id
        else:
            await _joined(server, node.node_id, stopping)
    open_to_all.set()
    if settings.demo:
        from steppe.sim.demo import run_demo

        await stack.enter_async_context(running(run_demo(server, url), stopping))
    _log.info("Steppe is ready at %s, and its pages are at %s/ui/", url, url)
    return url


async def _finish_history(history: History, server: Server) -> None:
    with contextlib.suppress(Unavailable):
        await history.finish((server.replica or server.term).commits.applied)


async def _joined(server: Server, node_id: str, stopping: asyncio.Event) -> None:
    while not stopping.is_set():
        with contextlib.suppress(Unavailable):
            if node_id in server.term.sessions:
                return
        await asyncio.sleep(0.005)
