"""An agent: a server, a node or both, started in order and stopped in reverse."""

import asyncio
import contextlib
import logging
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from steppe.agent.process import StopEvent, default_data_folder, running
from steppe.agent.service import ServiceManager
from steppe.config.settings import AgentSettings
from steppe.garbage import loading
from steppe.node.host import systemd

_log = logging.getLogger(__name__)


async def run_agent(settings: AgentSettings, stopping: StopEvent, ready: Callable[[str], None]) -> None:
    """Until `stopping` is set. `ready` is given the API's URL once a server can take jobs."""
    manager = ServiceManager()
    if settings.node:
        systemd.leave_login_session(tasks_end_with_agent=settings.dev)
    async with contextlib.AsyncExitStack() as stack:
        settings = replace(settings, name=settings.name or socket.gethostname(), data_dir=_data_folder(settings, stack))
        if settings.server:
            with loading():
                from steppe.agent.serving import start_server  # a node does without the scheduler and NumPy

            ready(await start_server(settings, stack, stopping))
        else:
            from steppe.node.agent import NodeAgent

            node = NodeAgent(settings)
            await stack.enter_async_context(running(node.run(), stopping))
            stack.push_async_callback(node.suspend_tasks_at_shutdown)
            if settings.has_chosen_port:
                from steppe.agent.node_port import serve_node

                await stack.enter_async_context(serve_node(node, settings))
            stack.push_async_callback(lambda: node.drain_at_signal(stopping.signal))
            while not (node.has_started or stopping.is_set()):
                await asyncio.sleep(0.01)
        if not stopping.is_set():
            manager.notify("READY=1")
        await stopping.wait()
        manager.notify("STOPPING=1")
        _log.info("Stopping")


def _data_folder(settings: AgentSettings, stack: contextlib.AsyncExitStack) -> Path:
    if settings.data_dir:
        return settings.data_dir
    if not settings.dev:
        _log.info("Keeping data in %s", default_data_folder())
        return default_data_folder()
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="steppe-", ignore_cleanup_errors=True)))
    folder.chmod(0o711)  # tasks that run as another user must reach their own folders
    return folder
