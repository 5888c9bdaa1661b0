"""Entries on their way to a feeder. The server packs them, and does as little as it can: the feeder redacts them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from steppe.history.block import BlockBuilder, EventBlock, Strip, compress, decode, decompress
from steppe.history.follower import EntryEnd, Intake
from steppe.history.redaction import Redactor
from steppe.history.strips import ROWS, sections_of, sections_of_rows
from steppe.history.topics import NODES, TOPICS
from steppe.model.job import Job
from steppe.model.node import Node
from steppe.state.effects import Effects
from steppe.state.state import State

_KNOWN_BYTES = 256 << 10  # of job versions that a feeder keeps decoded


class Parcel(NamedTuple):
    """Whole entries."""

    last: int
    parts: list[bytes]

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))


class _ParcelPart(msgspec.Struct, array_like=True, gc=False):
    block: EventBlock
    nodes: dict[str, Node]
    ends: list[EntryEnd]


class Packer:
    def __init__(self, with_nodes: bool) -> None:
        """`with_nodes` is for sinks, which show each allocation with its node and cannot look that up."""
        self._with_nodes = with_nodes
        self._parts: list[bytes] = []
        self._builder, self._nodes, self._ends = BlockBuilder(), dict[str, Node](), list[EntryEnd]()
        self._last = 0

    def add(self, effects: Effects, state: State) -> Iterator[None]:
        """It yields after each block, so that the caller can pause in a large entry."""
        for strip, jobs in sections_of(effects, state):
            self._builder.add(strip, jobs)
            if (self._with_nodes or strip.is_new) and TOPICS[strip.topic].shows_node:
                self._add_nodes(strip, jobs, state)
            if self._builder.is_full:
                self._end_part()
                yield
        output = [(each.id, tails) for each, tails in effects.output] if effects.output else ()
        self._ends.append(EntryEnd(effects.index, effects.time_ns, state.cluster_id, effects.forgotten, output))
        self._last = effects.index

    def parcel(self) -> Parcel:
        """Of all that was added since the last."""
        self._end_part()
        parts, self._parts = self._parts, []
        return Parcel(self._last, parts)

    def _add_nodes(self, strip: Strip, jobs: Sequence[Job], state: State) -> None:
        has_cores = any(group.size.cores for job in jobs for group in job.groups)  # a core's MHz are its node's
        if self._with_nodes or has_cores:
            for node_id in strip.nodes:
                if node_id not in self._nodes and (node := state.nodes.get(node_id)):
                    self._nodes[node_id] = NODES.without_secrets(node)

    def _end_part(self) -> None:
        self._parts.append(compress(_ParcelPart(self._builder.block, self._nodes, self._ends)))
        self._builder, self._nodes, self._ends = BlockBuilder(), {}, []


class Unpacker:
    def __init__(self, key: bytes) -> None:
        """`key` is that of the markers for secrets."""
        self._redact = Redactor(key).redact
        self._known: dict[bytes, Job] = {}
        self._known_bytes = 0

    def unpack(self, parts: Sequence[bytes], intake: Intake, after: int) -> Iterator[None]:
        """Hands over the entries after this index, and yields at the end of each."""
        for data in parts:
            part = decompress(data, _ParcelPart)
            jobs, ends = list(map(self._job, part.block.jobs)), [each for each in part.ends[::-1] if each.index > after]
            for strip in part.block.strips:
                while ends and ends[-1].index < strip.index:
                    intake.end_entry(ends.pop())
                    yield
                if strip.index <= after:
                    continue
                if strip.type != ROWS:
                    intake.add(strip, [jobs[each] for each in strip.versions], part.nodes)
                    continue
                for row, versions in sections_of_rows(strip):
                    intake.add(row, list(map(self._redact, versions)), part.nodes)
            while ends:
                intake.end_entry(ends.pop())
                yield

    def _job(self, raw: msgspec.Raw) -> Job:
        job = self._known.get(data := bytes(raw))
        if job is None:
            if self._known_bytes > _KNOWN_BYTES:
                self._known, self._known_bytes = {}, 0
            job = self._known[data] = self._redact(decode(data, Job))
            self._known_bytes += len(data)
        return job
