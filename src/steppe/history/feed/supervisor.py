"""The server's end of a feeder: it keeps the process running, hands it parcels, and knows how far it has got."""

import asyncio
import contextlib
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec

from steppe.history.feed.outbox import Outbox
from steppe.history.feed.protocol import (
    RESTART_STATUS,
    FeederConfig,
    FeederStatus,
    ParcelOffer,
    ParcelRequest,
    frame_of,
)

_RESTART_SECONDS = 1.0
_LAST_SECONDS = 2.0
_OFFER_BYTES = 4 << 20
_decode = msgspec.json.Decoder(FeederStatus | ParcelRequest).decode
_log = logging.getLogger(__name__)


class FeederProcess:
    def __init__(self, outbox: Outbox, sink: str = "") -> None:
        self.sink = sink  # empty for the history store
        self.name = f'The event sink "{sink}"' if sink else "History"
        self.index: int | None = None  # None until the follower has been reached
        self.trouble = ""
        self._outbox = outbox
        self._news, self._nudged, self._stocked = asyncio.Event(), asyncio.Event(), asyncio.Event()
        outbox.listen(self._stocked.set)

    async def run(self, config: FeederConfig) -> None:
        """Until cancelled."""
        while True:
            try:
                if (status := await self._run_once(config)) == RESTART_STATUS:
                    continue
                self._hear(FeederStatus(self.index, f"Its process ended with status {status}."))
            except OSError as error:
                self._hear(FeederStatus(self.index, f"Its process could not be started: {error}."))
            await asyncio.sleep(_RESTART_SECONDS)

    async def reach(self, index: int, seconds: float) -> bool:
        """Wait until the follower has this entry. It is not waited for while it is in trouble."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while (self.index or 0) < index and not self.trouble:
                    self._outbox.hurry(index)
                    self._nudged.set()
                    await self._news.wait()
        return (self.index or 0) >= index

    def lag(self, latest_index: int) -> int:
        """In entries. A follower that has not been reached may lack them all."""
        return max(0, latest_index - (self.index or 0))

    async def _run_once(self, config: FeederConfig) -> int:
        # With -P nothing is imported from the working folder. In a group of its own it is spared a terminal's Ctrl-C.
        command = (sys.executable, "-P", "-m", "steppe.history.feed.child")
        with contextlib.closing(_FeederInput()) as pipe:
            with os.fdopen(pipe.far_end, "rb") as far_end:
                process = await asyncio.create_subprocess_exec(
                    *command, stdin=far_end, stdout=asyncio.subprocess.PIPE, process_group=0
                )
            assert process.stdout
            try:
                pipe.send(config)  # unlike its arguments, these stay private
                async for line in process.stdout:
                    if isinstance(message := _decode(line), ParcelRequest):
                        pipe.send(await self._offer(message))
                    else:
                        self._hear(message)
            finally:
                pipe.close()
                try:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_LAST_SECONDS):
                            await process.wait()
                finally:
                    if process.returncode is None:
                        process.kill()
        return await process.wait()

    async def _offer(self, request: ParcelRequest) -> ParcelOffer:
        outbox, after = self._outbox, request.after
        cue = self._stocked if request.wants_parcels else self._nudged
        if request.seconds:
            if not (request.wants_parcels and (after < outbox.start or outbox.parcels_after(after, 0))):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(request.seconds):
                        await cue.wait()
            cue.clear()
        parcels = outbox.parcels_after(after, _OFFER_BYTES) if request.wants_parcels else []
        return ParcelOffer(after >= outbox.start, after < outbox.last, outbox.epoch, outbox.cluster_id, parcels)

    def _hear(self, report: FeederStatus) -> None:
        if report.trouble and report.trouble != self.trouble:
            _log.warning("%s is not being written; scheduling goes on. %s", self.name, report.trouble)
        elif self.trouble and not report.trouble:
            _log.info("%s is being written again.", self.name)
        self.index, self.trouble = report.index, report.trouble
        self._outbox.trim()
        self._news.set()
        self._news.clear()


class _FeederInput:
    """A feeder's input. A thread writes it: a busy loop would pass on only one pipeful at each turn."""

    def __init__(self) -> None:
        self.far_end, self._descriptor = os.pipe()
        self._thread: ThreadPoolExecutor | None = ThreadPoolExecutor(1, "feeder")

    def send(self, message: FeederConfig | ParcelOffer) -> None:
        assert self._thread
        self._thread.submit(self._write, memoryview(frame_of(message)))

    def close(self) -> None:
        if self._thread:
            self._thread.submit(os.close, self._descriptor)
            self._thread.shutdown(wait=False)
            self._thread = None

    def _write(self, data: memoryview) -> None:
        with contextlib.suppress(BrokenPipeError):  # the end of its output follows
            while data:
                data = data[os.write(self._descriptor, data) :]
