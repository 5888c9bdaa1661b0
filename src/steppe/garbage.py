"""Keeping Python's cycle collector from holding the loop.

The state holds no cycles, yet a collection walks all of it that is old enough. So collections are small and frequent,
and once one is slow, whatever survived it is frozen out of the later ones. Young collections count too: a full one
stops tracking a table of plain records, which then misses the freeze and comes back as young with its next key.

Cycles that are open at that moment, such as a few connections, stay until the server next reads its journal.
"""

import asyncio
import contextlib
import gc
import time
from collections.abc import Iterator

_THRESHOLDS = (1000, 60, 2)  # a young collection costs about 2 µs an object in a large state, so this is 2 ms
_SLOW_SECONDS = 0.02
_IDLE_SECONDS, _IDLE_SHARE = 0.1, 0.1  # idle is this long on less than this share of a core


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """For imports and the journal's replay, which make many objects that last and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def keep_collections_short() -> None:
    began = 0.0

    def watch(phase: str, facts: dict[str, int]) -> None:
        nonlocal began
        if phase == "start":
            began = time.thread_time()
        elif time.thread_time() - began > _SLOW_SECONDS:
            gc.freeze()

    gc.set_threshold(*_THRESHOLDS)
    gc.callbacks.append(watch)


async def collect_when_idle() -> None:
    """Until cancelled. Left to itself, a full collection comes in the midst of a burst, when most requests wait."""
    loop, has_aged = asyncio.get_running_loop(), asyncio.Event()

    def watch(phase: str, facts: dict[str, int]) -> None:
        if phase == "stop" and facts["generation"] == 1:
            loop.call_soon_threadsafe(has_aged.set)

    gc.callbacks.append(watch)
    try:
        while await has_aged.wait():
            before = time.process_time()
            await asyncio.sleep(_IDLE_SECONDS)
            if time.process_time() - before < _IDLE_SHARE * _IDLE_SECONDS and gc.isenabled():
                has_aged.clear()
                gc.collect()
    finally:
        gc.callbacks.remove(watch)
