"""Keeping Python's cycle collector from holding the loop.

The state holds no cycles, yet a collection walks all of it that is old enough. So collections are small and frequent,
and once one is slow, whatever survived it is frozen out of the later ones. Young collections count too: a full one
stops tracking a table of plain records, which then misses the freeze and comes back as young with its next key.

Cycles that are open at that moment, such as a few connections, stay until the server next reads its journal.
"""

import contextlib
import gc
import time
from collections.abc import Iterator

_THRESHOLDS = (1000, 60, 2)  # a young collection costs about 2 µs an object in a large state, so this is 2 ms
_SLOW_SECONDS = 0.02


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
