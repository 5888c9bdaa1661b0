"""Stored events, in the order in which they happened or against it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple

from steppe.history.block import Strip, events_in, subjects_in
from steppe.history.events import Event
from steppe.history.read.reader import ALWAYS, HistoryReader, Period
from steppe.history.store.blocks import POSITION_BITS, StoredBlock, topic_bits
from steppe.history.store.locators import locators_query, node_hash
from steppe.history.store.where import WhereClause
from steppe.history.topic import Topic
from steppe.history.topics import NODES, TOPICS
from steppe.model.base import NEVER
from steppe.model.node import Node

_BLOCKS_PER_SEARCH = 256


class Search(NamedTuple):
    """What is left empty is not asked for."""

    topics: Sequence[Topic[Any]] = ()
    key: str = ""
    namespace: str = ""  # what belongs to the cluster is in every one
    job: str = ""
    node: str = ""
    queue: str = ""
    period: Period = ALWAYS
    owner: str = ""
    skips: Callable[[Strip], bool] | None = None  # events that are not worth decoding


class Stored(NamedTuple):
    id: int  # from which a page can start
    locator: int | None  # None if this is the object's first event
    event: Event


class Match(NamedTuple):
    """Some of a strip's events."""

    first_id: int  # the strip's
    strip: Strip
    positions: list[int]


async def find_events(
    reader: HistoryReader,
    search: Search,
    *,
    start: int = 0,
    most: int = NEVER,
    reverse: bool = False,
    with_nodes: bool = True,
) -> AsyncIterator[list[Stored]]:
    """Those that the reader may see, a block's at a time. `start` is the id of the first, if it is known."""
    hosts, segments = _Hosts(reader), await reader.segments()
    floor = await _floor(reader, search)
    async for stored, matches in find_strips(reader, search, start=start, most=most, reverse=reverse):
        found: list[Stored] = []
        nodes = await hosts.at(stored, matches) if with_nodes else [{}] * len(matches)
        for (first_id, strip, positions), known in zip(matches, nodes, strict=True):
            locators = [None] * len(strip.keys) if strip.is_new else segments.locators(strip)
            events = events_in(strip, reader.blocks.jobs_of(stored.block, strip), known, positions)
            found += [Stored(first_id + at, locators[at], each) for at, each in zip(positions, events, strict=True)]
        await reader.confirm(floor)
        yield found[::-1] if reverse else found


async def find_strips(
    reader: HistoryReader, search: Search, *, start: int = 0, most: int = NEVER, reverse: bool = False
) -> AsyncIterator[tuple[StoredBlock, list[Match]]]:
    """As `find_events`, with nothing decoded. Only at its end is it sure that retention took none meanwhile."""
    floor, until = await _floor(reader, search), search.period.until
    ceiling = min(await reader.index_at(until), reader.coverage.last_index) if until else reader.coverage.last_index
    low, high = (
        await reader.blocks.block_at(floor) << POSITION_BITS,
        (await reader.blocks.block_at(ceiling) + 1 << POSITION_BITS) - 1,
    )
    if start:
        low, high = (low, min(high, start)) if reverse else (max(low, start), high)
    async for ids in _blocks(reader, search, low >> POSITION_BITS, high >> POSITION_BITS, reverse):
        async for stored in reader.blocks.read(ids):
            matches = _matches(reader, search, stored, range(floor + 1, ceiling + 1), range(low, high + 1))
            if matches := _first(matches, most, reverse):
                most -= sum(len(each.positions) for each in matches)
                yield stored, matches
            if most <= 0:
                break
            await asyncio.sleep(0)
        if most <= 0:
            break
    await reader.confirm(floor)


async def _floor(reader: HistoryReader, search: Search) -> int:
    return max(await reader.index_before(search.period.since), reader.coverage.horizon)


async def _blocks(
    reader: HistoryReader, search: Search, low: int, high: int, reverse: bool
) -> AsyncIterator[list[int]]:
    """Those that may hold such events."""
    order, where = "DESC" if reverse else "ASC", WhereClause()
    if search.key:
        where.add(f"m.locator IN ({locators_query(search.topics or TOPICS.values(), [search.key])})")
    elif search.job or search.node:
        where.add("m.locator = o.locator")
        where.indexed_equal("o.job", search.job)
        where.on_node(search.node)
        where.among("o.topic" if search.job else "o.topic || ''", [topic.name for topic in search.topics])
    if search.key or search.job or search.node:
        tables = "mentions m" if search.key else "objects o CROSS JOIN mentions m"
        query = f"SELECT DISTINCT m.block FROM {tables} WHERE {where} AND m.block BETWEEN ? AND ? ORDER BY 1 {order}"
        yield [block for (block,) in await reader.database.query(query, *where.values, low, high)]
        return
    topics = topic_bits(topic.name for topic in search.topics or TOPICS.values())
    query = f"SELECT id FROM blocks WHERE id BETWEEN ? AND ? AND topics & {topics} <> 0 ORDER BY id {order} LIMIT ?"
    while ids := [each for (each,) in await reader.database.query(query, low, high, _BLOCKS_PER_SEARCH)]:
        yield ids
        low, high = (low, ids[-1] - 1) if reverse else (ids[-1] + 1, high)


def _matches(reader: HistoryReader, search: Search, stored: StoredBlock, indexes: range, ids: range) -> list[Match]:
    found, topics = [], {topic.name for topic in search.topics} or TOPICS
    for first_id, strip in stored.strips():
        if not (
            search.job in ("", strip.job)
            and strip.index in indexes
            and strip.topic in topics
            and not (search.skips and search.skips(strip))
            and (not search.namespace or strip.namespace in ("", search.namespace))
            and (not search.queue or f"{strip.queue}.".startswith(f"{search.queue}."))
            and (
                not search.owner
                or any(job.owner == search.owner for job in reader.blocks.jobs_of(stored.block, strip)[:1])
            )
        ):
            continue
        topic = TOPICS[strip.topic]
        positions = [
            at
            for at, key in enumerate(strip.keys)
            if search.key in ("", key)
            and search.node in ("", strip.nodes[at])
            and first_id + at in ids
            and reader.may_see(topic, strip.namespace, key)
        ]
        if positions:
            found.append(Match(first_id, strip, positions))
    return found


def _first(matches: list[Match], most: int, reverse: bool) -> list[Match]:
    """So many events from the start, or from the end, still in their order."""
    if sum(len(each.positions) for each in matches) <= most:
        return matches
    kept = []
    for match in reversed(matches) if reverse else matches:
        if most > 0:
            kept.append(match._replace(positions=match.positions[-most:] if reverse else match.positions[:most]))
        most -= len(match.positions)
    return kept[::-1] if reverse else kept


class _Hosts:
    """The nodes that events show, each as it then was."""

    def __init__(self, reader: HistoryReader) -> None:
        self._blocks = reader.blocks
        self._known: dict[str, tuple[int, Node | None]] = {}  # each after the last block that mentioned it

    async def at(self, stored: StoredBlock, matches: list[Match]) -> list[dict[str, Node | None]]:
        """For each match."""
        wanted = {
            each.strip.nodes[at] for each in matches if TOPICS[each.strip.topic].shows_node for at in each.positions
        }
        nodes = await self._before(stored.id, wanted)
        found, chosen = [], {each.first_id for each in matches}
        for first_id, strip in stored.strips():
            if strip.topic == NODES.name and not wanted.isdisjoint(strip.keys):
                states = [None] * len(strip.keys) if strip.removed else subjects_in(strip, ())
                nodes = nodes | dict(zip(strip.keys, states, strict=True))
            if first_id in chosen:
                found.append(nodes)
        return found

    async def _before(self, block: int, wanted: set[str]) -> dict[str, Node | None]:
        latest = await self._blocks.last_mentions(map(node_hash, wanted), block - 1)
        blocks = {each: latest.get(node_hash(each), 0) for each in wanted}
        stale = {each for each in wanted if each not in self._known or self._known[each][0] != blocks[each]}
        self._known.update((each, (blocks[each], None)) for each in stale)
        locators = {("", each): node_hash(each) for each in stale if blocks[each]}
        async for strip, jobs, positions in self._blocks.last_events(NODES, locators, block - 1, NEVER):
            for at, node in zip(positions, subjects_in(strip, jobs, positions), strict=True):
                self._known[strip.keys[at]] = (blocks[strip.keys[at]], None if strip.removed else node)
        return {each: self._known[each][1] for each in wanted}
