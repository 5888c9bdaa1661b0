"""The connected nodes: their hellos, heartbeats and reports in, and their orders out.

Invariant: a node has one session at most, and hears of an entry, by order or by receipt, only once that is durable.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol, TypeVar

import msgspec
from aiohttp import WSMsgType, web
from msgspec.structs import replace

from steppe.config.settings import ServerSettings
from steppe.control.draft import Draft
from steppe.control.leader import Leader
from steppe.control.operations import admission, results
from steppe.control.operations import allocation as allocations
from steppe.control.operations import node as nodes
from steppe.control.operations.access import require_admission
from steppe.link.calls import Done, Ping
from steppe.link.lookups import DrainSelf
from steppe.link.messages import (
    LINK_VERSION,
    FromNode,
    Heartbeat,
    HeartbeatEcho,
    Hello,
    HostUsage,
    Receipt,
    Rejected,
    StreamFrame,
    UnreadReport,
    Welcome,
    decode_accounts,
    decode_from_node,
    encode,
)
from steppe.link.streams import Stream
from steppe.model.access import digest_of
from steppe.model.allocation import Allocation, AllocationReport, Usage
from steppe.model.errors import Conflict, Invalid, Refusal, Unavailable
from steppe.server.commits import Commits
from steppe.server.lookups import Lookups
from steppe.server.session import NodeSession, orders_for, total_usage
from steppe.server.watches import Watches
from steppe.state.effects import Effects

REPORTS_PER_ENTRY = 1000
_REPORTS_BESIDE_SCHEDULING = 250  # a request takes three or four turns of the loop, so each turn must be short
_PROMPT_REPORTS = 32  # behind more reports than this, a receipt may take longer than a node waits
_HELLO_SECONDS = 30.0
_PING_SECONDS = 3.0  # for a node's earlier connection to show that an agent is still behind it
_LOOK_AGAIN_SECONDS = 60.0
_REJECTIONS_REMEMBERED = 10_000
_log = logging.getLogger(__name__)

T = TypeVar("T")


class SessionHost(Protocol):
    leader: Leader
    commits: Commits
    watches: Watches

    def change(self, actor: str, operation: Callable[[Draft], T]) -> T: ...
    def now_ns(self) -> int: ...
    def wake(self) -> None: ...


class NodeSessions:
    def __init__(self, writer: SessionHost, region: str, settings: ServerSettings, lookups: Lookups) -> None:
        self._writer, self._region, self._lookups = writer, region, lookups
        self._settings = settings
        self._state, self._heartbeats = writer.leader.state, writer.leader.heartbeats
        self._sessions: dict[str, NodeSession] = {}
        self._reports: deque[tuple[NodeSession, UnreadReport]] = deque()
        self._receipts: deque[tuple[int, NodeSession, int]] = deque()  # each with the index that must be durable first
        self._rejections: dict[str, str] = {}  # by node id: the last that was logged, since nodes keep trying
        self._echoes: set[int] = set()  # indexes of entries that only repeat nodes' reports, so need no orders

    def __len__(self) -> int:
        return len(self._sessions)

    def __contains__(self, node_id: str) -> bool:
        return node_id in self._sessions

    def of(self, node_id: str) -> NodeSession:
        if session := self._sessions.get(node_id):
            return session
        name = nodes.find(self._state, node_id).fingerprint.name
        raise Unavailable(f'Node "{name}" is not connected just now. See `steppe node status {node_id[:8]}`.')

    def usage_of(self, allocation_id: str) -> Usage | None:
        allocation = self._state.allocations.get(allocation_id)
        session = self._sessions.get(allocation.node_id) if allocation else None
        return session.usage.get(allocation_id) if session else None

    def host_usage(self, node_id: str) -> HostUsage | None:
        return session.host if (session := self._sessions.get(node_id)) else None

    def usage_on(self, node_ids: Iterable[str]) -> Usage | None:
        """The measured use of all the allocations on these nodes."""
        return total_usage([each.total for each in map(self._sessions.get, node_ids) if each and each.total])

    async def serve(self, socket: web.WebSocketResponse, admitted: Callable[[], None]) -> None:
        """Serve one node's link until either end hangs up."""
        hello = None
        try:
            async with asyncio.timeout(_HELLO_SECONDS):
                hello = await _receive(socket)
            if isinstance(hello, Hello):
                await self._require_no_duplicate(hello)
                session = self._admit(socket, hello)
                admitted()
                await self._converse(socket, session)
        except (TimeoutError, Unavailable):
            pass  # the node dials again
        except Refusal as refusal:
            self._log_rejection(hello, str(refusal))
            await self._writer.commits.wait_durable()
            await socket.send_bytes(encode(_rejection(refusal)))

    @property
    def has_reports(self) -> bool:
        return bool(self._reports)

    def take_reports(self) -> None:
        """Write what many nodes have reported as one entry."""
        accounts: list[tuple[str, AllocationReport]] = []
        heard: dict[NodeSession, int] = {}
        most = REPORTS_PER_ENTRY if self._writer.leader.scheduling.next_step_ns else _REPORTS_BESIDE_SCHEDULING
        while self._reports and len(accounts) < most:
            session, report = self._reports.popleft()
            try:
                accounts += [(session.node_id, each) for each in _read(decode_accounts, report.allocations)]
                heard[session] = report.sequence
            except Invalid as refusal:
                _log.warning("Rejected a node: %s", refusal)
                session.send(Rejected(str(refusal)))
        before = self._state.index
        has_stops = self._writer.change("node", lambda draft: allocations.report(draft, accounts))
        if self._state.index > before and not has_stops:
            self._echoes.add(self._state.index)
        self._receipts += [(self._state.index, session, sequence) for session, sequence in heard.items()]
        self._send_receipts()

    def reveal(self, batch: list[Effects]) -> None:
        """Tell nodes of entries that have become durable."""
        sessions = self._sessions
        for effects in batch:
            if effects.index in self._echoes:
                self._echoes.remove(effects.index)
                continue
            for before, after in effects.allocations:
                either = after or before
                assert either is not None
                session = sessions.get(either.node_id)
                if session and session.as_of < effects.index and _concerns_node(before, after):
                    session.order(either.id, after)
            for old, new in effects.nodes:
                if old and (session := sessions.get(old.id)) and session.as_of < effects.index:
                    if new is None or new.status != "ready":
                        session.hang_up()
                    elif new.meta != old.meta:
                        session.order_meta(new.meta)
        self._send_receipts()

    def hang_up(self) -> None:
        for session in self._sessions.values():
            session.hang_up()

    async def _require_no_duplicate(self, hello: Hello) -> None:
        """An agent has one connection at a time, so an answer on the node's earlier one comes from another agent."""
        earlier = self._sessions.get(hello.node_id)
        if earlier and (node := admission.known_node(self._state, hello.node_id, hello.secret)):
            with contextlib.suppress(TimeoutError, Unavailable):
                with contextlib.suppress(Invalid, Conflict):  # the answers of an older agent, and of a simulated one
                    async with asyncio.timeout(_PING_SECONDS):
                        await earlier.calls.ask(Ping(), Done)
                raise admission.DuplicateNode(node)

    def _log_rejection(self, hello: FromNode | None, reason: str) -> None:
        node_id, name = (hello.node_id[:36], hello.fingerprint.name[:100]) if isinstance(hello, Hello) else ("", "")
        if self._rejections.get(node_id) != reason:
            if len(self._rejections) >= _REJECTIONS_REMEMBERED:
                self._rejections.clear()
            self._rejections[node_id] = reason
            _log.warning("Rejected node %r: %s", name, reason)

    def _admit(self, socket: web.WebSocketResponse, hello: Hello) -> NodeSession:
        if hello.version > LINK_VERSION:
            raise Invalid(
                f"It speaks link version {hello.version}, and this server {LINK_VERSION}. Upgrade the server."
            )
        node_id, state = hello.node_id, self._state
        if admission.known_node(state, node_id, hello.secret) is None:
            admission.require_same_cluster(state, hello.cluster_id, hello.has_unattributed_tasks)
        is_our_own = digest_of(hello.join_token) == self._settings.own_join_digest
        if self._settings.acl and not is_our_own:
            require_admission(state, node_id, hello.fingerprint.pool, hello.join_token, time.time_ns())
        self._writer.change(
            "node",
            lambda draft: nodes.join(draft, node_id, hello.secret, hello.fingerprint, hello.starts, hello.cluster_id),
        )
        self._heartbeats.beat(node_id, self._writer.now_ns())
        if earlier := self._sessions.get(node_id):
            earlier.hang_up()
        session = self._sessions[node_id] = NodeSession(node_id, socket, state.index, partial(self._answer, node_id))
        everything = state.find_allocations(state.node_scope(node_id).allocations)
        session.send(Welcome(self._heartbeats.interval_ns, self._region, state.cluster_id))
        orders = orders_for(everything, meta=state.nodes[node_id].meta, complete=True)
        wanted = tuple(each.id for each in everything if results.is_awaited(state, each))
        session.send(replace(orders, results_wanted=wanted))
        return session

    async def _answer(self, node_id: str, call: object, stream: Stream) -> None:
        if not isinstance(call, DrainSelf):
            return await self._lookups.serve(node_id, call, stream)
        asked = call.deadline_ns, call.ignore_system_jobs
        self._writer.change("node", lambda draft: nodes.drain_for_shutdown(draft, node_id, *asked))
        await self._writer.commits.wait_durable()
        await stream.send(Done())
        while nodes.find(self._state, node_id).draining:
            await self._writer.watches.wait(node_id, _LOOK_AGAIN_SECONDS)
        return await self._writer.commits.wait_durable()

    async def _converse(self, socket: web.WebSocketResponse, session: NodeSession) -> None:
        writer = None
        try:
            await self._writer.commits.wait_durable()
            writer = asyncio.create_task(session.write())
            while (message := await _receive(socket)) and not session.closing:
                self._hear(session, message)
        finally:
            if self._sessions.get(session.node_id) is session:
                del self._sessions[session.node_id]
            session.calls.close()
            if writer:
                writer.cancel()

    def _hear(self, session: NodeSession, message: FromNode) -> None:
        match message:
            case UnreadReport():
                if len(self._reports) > _PROMPT_REPORTS:
                    self._answer_as_heartbeat(session)
                self._reports.append((session, message))
                self._writer.wake()
            case Heartbeat():
                session.note_usage(message)
                self._answer_as_heartbeat(session)
            case StreamFrame():
                session.calls.receive(message)

    def _answer_as_heartbeat(self, session: NodeSession) -> None:
        node = self._state.nodes.get(session.node_id)
        if node and node.status == "ready":
            self._heartbeats.beat(node.id, self._writer.now_ns())
        session.send(HeartbeatEcho(self._heartbeats.interval_ns))

    def _send_receipts(self) -> None:
        while self._receipts and self._receipts[0][0] <= self._writer.commits.durable:
            _, session, sequence = self._receipts.popleft()
            session.send(Receipt(sequence))


def _rejection(refusal: Refusal) -> Rejected:
    if isinstance(refusal, admission.DuplicateNode):
        return Rejected(str(refusal), "duplicate")
    return Rejected(str(refusal), "purged" if isinstance(refusal, admission.NodePurged) else "")


async def _receive(socket: web.WebSocketResponse) -> FromNode | None:
    frame = await socket.receive()
    return _read(decode_from_node, frame.data) if frame.type is WSMsgType.BINARY else None


def _read(decoder: msgspec.msgpack.Decoder[T], data: bytes | msgspec.Raw) -> T:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, ValueError) as error:
        raise Invalid(f"Its message could not be read ({error}). Upgrade the server before its nodes.") from None


def _concerns_node(before: Allocation | None, after: Allocation | None) -> bool:
    """Once an allocation has ended, all that its node still needs to hear is that it was collected."""
    return before is None or after is None or not before.ended
