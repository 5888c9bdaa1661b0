"""A server that speaks the node link and decides nothing: tests give the orders."""

import asyncio
import functools
import gc
import inspect
import time

from aiohttp import WSMsgType, web
from msgspec.structs import replace

from steppe.link.messages import (
    LINK_PATH,
    Assignment,
    Heartbeat,
    HeartbeatEcho,
    Orders,
    Receipt,
    Rejected,
    StreamFrame,
    UnreadReport,
    Welcome,
    decode_accounts,
    decode_from_node,
    encode,
)
from steppe.link.streams import Multiplexer
from steppe.model.allocation import DETACHED
from steppe.model.base import SECOND


def in_loop(test):
    """Lets pytest run an async test, which fails if a task or a callback beside it dies unnoticed."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        reports = []
        with asyncio.Runner() as runner:
            runner.get_loop().set_exception_handler(lambda loop, report: reports.append(report))
            runner.run(test(*args, **kwargs))
        gc.collect()  # a task reports its exception only when it is freed
        for report in reports:
            if "exception" in report:
                raise AssertionError(report["message"]) from report["exception"]

    return run


async def eventually(probe, timeout=30):
    """The first truthy result of `probe`, which may be async."""
    deadline = time.monotonic() + timeout
    while True:
        result = probe()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"still not true: {inspect.getsource(probe).strip()}"
        await asyncio.sleep(0.01)


def assignments(allocations):
    return tuple(Assignment(each.job, (replace(each, job=DETACHED),)) for each in allocations)


class Link:
    def __init__(self, hello, socket, answer):
        self.hello, self.socket = hello, socket
        self.outbox = asyncio.Queue()
        self.send = self.outbox.put_nowait
        self.calls = Multiplexer(self.send, answer)

    async def write(self):
        while True:
            await self.socket.send_bytes(encode(await self.outbox.get()))


class FakeServer:
    def __init__(self, heartbeat_ns=10 * SECOND):
        self.port = 0
        self.heartbeat_ns = heartbeat_ns
        self.rejection = ""
        self.frozen = False
        self.confirms = True
        self.answer = None  # serves the node's lookups
        self.meta = {}
        self.allocations = {}  # as last ordered; every node that joins is given them all
        self.ended = set()
        self.links = {}
        self.hellos, self.heartbeats, self.history = [], [], []
        self.reports = {}

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def calls(self):
        (link,) = self.links.values()
        return link.calls

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *exception):
        await self.stop()

    async def start(self):
        application = web.Application()
        application.router.add_get(LINK_PATH, self._serve)
        self._runner = web.AppRunner(application, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port = self._runner.addresses[0][1]

    async def stop(self):
        if self._runner.server:
            await self._runner.cleanup()

    def send(self, message):
        for link in self.links.values():
            link.send(message)

    def order(self, *allocations):
        self.allocations |= {each.id: each for each in allocations}
        self.send(Orders(assignments=assignments(allocations)))

    def order_stop(self, allocation, **changes):
        self.order(replace(allocation, desired_status="stop", **changes))

    def forget(self, allocation):
        del self.allocations[allocation.id]
        self.send(Orders(forgotten=(allocation.id,)))

    async def until(self, allocation, wanted):
        """Wait for a report with this status, or one that this function accepts."""
        accepts = wanted if callable(wanted) else lambda report: report.client_status == wanted
        try:
            return await eventually(lambda: (last := self.reports.get(allocation.id)) and accepts(last) and last)
        except AssertionError:
            raise AssertionError(f"wanted {wanted}, but the last report is {self.reports.get(allocation.id)}") from None

    async def _serve(self, request):
        socket = web.WebSocketResponse(max_msg_size=0)
        await socket.prepare(request)
        hello = decode_from_node.decode(await socket.receive_bytes())
        self.hellos.append(hello)
        if self.rejection:
            await socket.send_bytes(encode(Rejected(self.rejection)))
            return socket
        link = self.links[hello.node_id] = Link(hello, socket, self.answer)
        link.send(Welcome(self.heartbeat_ns, "global"))
        link.send(Orders(True, assignments(self.allocations.values()), tuple(self.ended), meta=self.meta))
        writer = asyncio.create_task(link.write())
        try:
            async for frame in socket:
                if frame.type is WSMsgType.BINARY and not self.frozen:
                    self._handle(link, decode_from_node.decode(frame.data))
        finally:
            writer.cancel()
            await asyncio.gather(writer, return_exceptions=True)
            link.calls.close()
            if self.links.get(hello.node_id) is link:
                del self.links[hello.node_id]
        return socket

    def _handle(self, link, message):
        match message:
            case Heartbeat():
                self.heartbeats.append(message)
                link.send(HeartbeatEcho(self.heartbeat_ns))
            case UnreadReport():
                accounts = decode_accounts.decode(message.allocations)
                self.history += accounts
                self.reports |= {report.id: report for report in accounts}
                if self.confirms:
                    link.send(Receipt(message.sequence))
            case StreamFrame():
                link.calls.receive(message)
