"""A check that is no longer wanted stops, wherever its probe has got to."""

import asyncio
import time

import pytest
from aiohttp import web

from steppe.model.base import SECOND
from steppe.model.service import Check
from steppe.node.allocation.checks import Checker
from steppe.node.allocation.services import Probe
from steppe.node.process.commands import run_locally
from steppe.node.shim.protocol import Place
from tests.link.fake_server import in_loop
from tests.node.specs import free_port


class LocalRunner:
    now_ns = staticmethod(time.time_ns)

    def wake(self):
        pass

    def execute(self, task, command):
        return run_locally(command, {}, "/", Place(), tty=False)


async def answer(request):
    return web.Response()


@pytest.mark.parametrize("type", ["tcp", "http", "grpc", "script"])
@pytest.mark.parametrize("is_changed", [False, True], ids=["removed", "changed"])
@in_loop
async def test_a_check_stops_at_any_step_of_its_probe(type, is_changed):
    """The gRPC probe meets an HTTP server, which hangs up on it."""
    server = web.ServerRunner(web.Server(answer))
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", port := free_port()).start()

    def probe(name):
        return Probe("id", Check(name, type, 0, 60 * SECOND, command="/bin/true"), "", "", "", "127.0.0.1", port, 0)

    for steps in range(40):
        checker, others = Checker(LocalRunner(), lambda probe: None, None), asyncio.all_tasks()
        checker.watch([probe("old")])
        (repeating,) = asyncio.all_tasks() - others
        for _ in range(steps):
            await asyncio.sleep(0)
        checker.watch([probe("new")] if is_changed else [])
        await asyncio.wait([repeating], timeout=30)
        checker.watch([])
        assert repeating.done(), steps
        assert repeating.cancelled() or repeating.exception() is None, steps
    await server.cleanup()
