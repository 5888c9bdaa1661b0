"""Reads a span's workload from a server."""

from collections.abc import Callable, Iterator, Mapping
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import TypeVar

import msgspec

from steppe.model.base import HOUR, NEVER
from steppe.model.errors import Unavailable
from steppe.shapes.workload import WorkloadPage, WorkloadSpan
from steppe.sim.history.recording import Recording

LEAST_LOOKAHEAD_NS = 24 * HOUR

T = TypeVar("T")
Fetch = Callable[[str, Mapping[str, object]], bytes]  # the answer to a path and its parameters


def read_recording(
    fetch: Fetch, since: int | None, until: int | None, now_ns: int, advance: Callable[[int], None] = lambda _: None
) -> Recording:
    """`since` and `until` are indexes or times. `advance` is told how many more percent have been read."""
    span = _decode(fetch("/v1/history/workload/span", {"since": since, "until": until}), WorkloadSpan)
    recording, first, last = Recording(span), span.FirstIndex, span.LastIndex
    percent = 0
    for page in _pages(fetch, first + 1, last) if last > first else ():
        recording.add(page)
        if page.Rows:
            advance(-percent + (percent := 100 * (page.Rows[-1].index - first) // (last - first)))
    recording.close()
    unfinished = recording.unfinished() if until else []
    # Later history knows the run times of the work that the span's end cut off.
    ahead_ns = min(now_ns, span.Until + max(span.Until - span.Since, LEAST_LOOKAHEAD_NS))
    for page in _pages(fetch, last + 1, ahead_ns) if unfinished and ahead_ns > span.Until else ():
        recording.add(page)
        read_ns = (page.Rows[-1].time_ns if page.Rows else 0) if page.NextToken else ahead_ns
        recording.known_until_ns = max(recording.known_until_ns, read_ns)
        if not (unfinished := [each for each in unfinished if each.times.end_ns == NEVER]):
            break
    return recording


def _pages(fetch: Fetch, first_index: int, until: int) -> Iterator[WorkloadPage]:
    """The server works on each page while the caller has the one before."""
    with ThreadPool(1) as thread:  # unlike an executor, it holds up no Ctrl-C

        def ask(token: int | None) -> AsyncResult[bytes]:
            parameters = {"since": first_index, "until": until, "next_token": token}
            return thread.apply_async(fetch, ("/v1/history/workload", parameters))

        answer: AsyncResult[bytes] | None = ask(None)
        while answer:
            page = _decode(answer.get(), WorkloadPage)
            answer = ask(page.NextToken) if page.NextToken else None
            yield page


def _decode(answer: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(answer, type=kind)
    except msgspec.DecodeError as error:
        raise Unavailable(f"The server's answer cannot be read: {error}. Use its version of `steppe`.") from None
