"""The `jsonl` sink: one event a line, each once. It uses nothing of Steppe's, so it shows how to write another."""

import json
import os
from pathlib import Path
from typing import Any, BinaryIO

_BLOCK_BYTES = 64 << 10


class JsonLines:
    """The file is opened for each write, so it may be rotated at any time."""

    def __init__(self, target: str) -> None:
        self._path = Path(target)
        with self._open() as file:
            self._last = _last_event(file)

    def write(self, events: list[dict[str, Any]]) -> None:
        if self._last:
            events = [each for each in events if not _is_repeat(each, self._last)]
        with self._open() as file:
            file.writelines(json.dumps(each, separators=(",", ":")).encode() + b"\n" for each in events)
            file.flush()
            os.fsync(file.fileno())
        if events:
            self._last = None

    def _open(self) -> BinaryIO:
        return open(self._path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600))


def _is_repeat(event: dict[str, Any], last: dict[str, Any]) -> bool:
    """The time tells a repeat from the first events of a new cluster that writes to the same file."""
    return bool(
        (event["Index"], event["Position"]) <= (last["Index"], last["Position"]) and event["Time"] <= last["Time"]
    )


def _last_event(file: BinaryIO) -> dict[str, Any] | None:
    """Also removes a line that a crash left unfinished."""
    start, tail = file.seek(0, os.SEEK_END), b""
    while start and tail.count(b"\n") < 2:
        size = min(start, _BLOCK_BYTES)
        start = file.seek(start - size)
        tail = file.read(size) + tail
    *lines, unfinished = tail.split(b"\n")
    try:
        last: dict[str, Any] | None = json.loads(lines[-1]) if lines else None
        is_ours = (not lines or {"Index", "Position", "Time"} <= set(last or ())) and b'{"'.startswith(unfinished[:2])
    except (ValueError, TypeError):
        is_ours = False
    if not is_ours:
        raise ValueError(f"{file.name} holds something other than events. Name another file.")
    if unfinished:
        file.truncate(start + len(tail) - len(unfinished))
    return last
