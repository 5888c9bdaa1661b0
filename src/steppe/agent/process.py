"""What an agent asks of the process that it runs in."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path

from steppe.garbage import keep_collections_short
from steppe.node.process.descriptors import allow_open_files

_OPEN_FILES = 1 << 20  # one for each node, at least


def default_data_folder() -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/steppe")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "steppe"


def ignore_hangups() -> None:
    """Operators send SIGHUP to reload, and so does a terminal that closes.

    Child processes inherit this. A task does not, since the shim resets every signal.
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def tune_for_serving() -> None:
    allow_open_files(_OPEN_FILES)
    keep_collections_short()
    sys.setswitchinterval(0.001)  # or a busy loop keeps the journal's thread waiting for 5 ms at each step


class StopEvent(asyncio.Event):
    signal = 0  # that set it; 0 if a failure did


def run_until_signal(main: Callable[[StopEvent], Coroutine[object, object, None]]) -> None:
    """The first SIGINT or SIGTERM sets the event, and the second cancels."""

    async def supervise() -> None:
        stopping = StopEvent()
        task = asyncio.create_task(main(stopping))

        def hear(number: int) -> None:
            if stopping.is_set():
                task.cancel()
            else:
                stopping.signal = number
                stopping.set()

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, hear, number)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    asyncio.run(supervise())


@contextlib.asynccontextmanager
async def running(work: Coroutine[object, object, None], stopping: asyncio.Event) -> AsyncIterator[None]:
    """Run it beside the block. If it ends first, that sets `stopping`, and its failure is raised after the block."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda _: stopping.set())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
