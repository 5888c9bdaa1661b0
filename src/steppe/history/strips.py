"""Makes strips from an entry's effects, from runs that are rows, and from a whole state. Jobs are not yet redacted."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import groupby, islice
from typing import Any

import msgspec

from steppe.history.block import EVENTS_PER_STRIP, Section, Strip, decode, encode
from steppe.history.events import BASELINE, BASELINE_ACTOR, net_revisions, queue_lookup
from steppe.history.topic import Belonging, QueueLookup, Topic
from steppe.history.topics import EVALUATIONS, JOBS, TOPICS
from steppe.model.run import RunBatch
from steppe.state.effects import Effects, Revision
from steppe.state.state import State

ROWS = "Rows"  # the type of a strip that stands for the events of a batch's rows, on its way from the server

Cause = tuple[int, int, str]  # an entry's index, time and actor


def sections_of(effects: Effects, state: State) -> Iterator[Section]:
    """In the order of `events_of`. `state` is only asked for queues, so one that is a little later will do."""
    cause, queue_of = (effects.index, effects.time_ns, effects.actor), queue_lookup(effects, state)
    for topic in _topics_of(frozenset(effects.tables)):
        if len(revisions := topic.revisions(effects)) == 1:  # most entries are small, and have nothing to group
            before, after = revisions[0]
            kind, subject = (topic.change(before, after), after) if after else (topic.removal, before)
            queue = topic.queue(subject, queue_of)
            yield make_section(topic, cause, kind, before is None, after is None, [subject], queue)
        elif revisions:
            yield from _sections(topic, cause, net_revisions(topic, effects), queue_of)
        for batch, numbers in effects.submitted if topic is JOBS or topic is EVALUATIONS else ():
            rows = msgspec.Raw(encode((batch, numbers.start, numbers.stop)))
            yield Strip(*cause, topic.name, ROWS, True, False, "", "", "", 0, [], [], rows), ()


def sections_of_rows(strip: Strip) -> Iterator[Section]:
    batch, start, stop = decode(strip.states, tuple[RunBatch, int, int])
    topic, queue = TOPICS[strip.topic], batch.template.queue_name
    views = ((None, each) for each in topic.views(batch, range(start, stop)))
    return _sections(topic, (strip.index, strip.time_ns, strip.actor), views, lambda _: queue)


def baseline_of(state: State, time_ns: int, is_new: Callable[[Topic[Any], Belonging], bool]) -> Iterator[Section]:
    """How every object stands."""
    cause, queue_of = (state.index, time_ns, BASELINE_ACTOR), queue_lookup(Effects(), state)
    for topic in TOPICS.values():
        revisions = ((None if is_new(topic, topic.place(each)) else each, each) for each in topic.present(state))
        for strip, jobs in _sections(topic, cause, revisions, queue_of):
            strip.type = BASELINE
            yield strip, jobs


def make_section(
    topic: Topic[Any], cause: Cause, kind: str, is_new: bool, removed: bool, subjects: list[Any], queue: str
) -> Section:
    first = subjects[0]
    place, birth = topic.place(first), first.create_index if topic.has_random_ids else 0
    keys, nodes = topic.addresses(subjects) if len(subjects) > 1 else ([place.key], [place.node])
    index, time_ns, actor = cause
    states = msgspec.Raw(encode(topic.detached(subjects)))
    strip = Strip(
        index,
        time_ns,
        actor,
        topic.name,
        kind,
        is_new,
        removed,
        place.namespace,
        place.job,
        queue,
        birth,
        keys,
        nodes,
        states,
    )
    return strip, topic.jobs(first)


@lru_cache(maxsize=256)
def _topics_of(tables: frozenset[str]) -> list[Topic[Any]]:
    return [topic for topic in TOPICS.values() if topic.table in tables]


def _sections(
    topic: Topic[Any], cause: Cause, revisions: Iterable[Revision[Any]], queue_of: QueueLookup
) -> Iterator[Section]:
    change, likeness = topic.change, topic.likeness

    def kinship(revision: "Revision[Any]") -> "tuple[str, bool, bool, object]":  # quoted, or each call pays for them
        before, after = revision
        if after is None:
            return topic.removal, False, True, likeness(before)
        return change(before, after), before is None, False, likeness(after)

    for (kind, is_new, removed, _), alike in groupby(revisions, kinship):
        side = 0 if removed else 1
        while subjects := [each[side] for each in islice(alike, EVENTS_PER_STRIP)]:
            yield make_section(topic, cause, kind, is_new, removed, subjects, topic.queue(subjects[0], queue_of))
            if len(subjects) < EVENTS_PER_STRIP:
                break
