"""The agent's side of the shim's children that open users' files.

A helper takes one command at a time, so a file system that hangs holds up only the task that asked for it.
"""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable

import msgspec

from steppe.model.errors import Invalid, Unavailable
from steppe.node.process.descriptors import readable, writable
from steppe.node.shim.protocol import Channel, Credentials, FileAnswer, FileCommand, MeasureFile, OpenFiles

_IDLE_SECONDS = 1.0
_MOST_KEPT = 16  # idle ones of a user whose tasks keep coming
_answers = msgspec.msgpack.Decoder(FileAnswer)

_Helper = Channel[FileAnswer]
Starter = Callable[[Credentials | None, int], Awaitable[None]]  # has a helper started on a socket


class FileHelpers:
    """Its methods raise a `Refusal`."""

    def __init__(self, start: Starter) -> None:
        self._start = start
        self._idle: dict[Credentials | None, list[_Helper]] = {}
        self._used: set[Credentials | None] = set()  # since the last sweep
        self._sweep: asyncio.TimerHandle | None = None

    async def open(self, user: Credentials | None, command: OpenFiles) -> list[int]:
        return (await self._ask(user, command))[1]

    async def measure(self, user: Credentials | None, command: MeasureFile) -> FileAnswer:
        return (await self._ask(user, command))[0]

    def close(self) -> None:
        self._used.clear()
        self._dismiss_unused()

    async def _ask(self, user: Credentials | None, command: FileCommand) -> tuple[FileAnswer, list[int]]:
        try:
            while idle := self._idle.get(user):
                with contextlib.suppress(ConnectionError):  # its user may have killed it
                    return await self._exchange(user, idle.pop(), command)
            ours, theirs = socket.socketpair()
            with ours, theirs:
                await self._start(user, theirs.fileno())
                helper = Channel(ours.dup(), _answers)
            return await self._exchange(user, helper, command)
        except OSError as error:
            raise Unavailable(f"The node cannot open the task's files just now. {error}") from None

    async def _exchange(
        self, user: Credentials | None, helper: _Helper, command: FileCommand
    ) -> tuple[FileAnswer, list[int]]:
        try:
            helper.send(command)
            while not helper.flush():
                await writable(helper.fileno())
            answers: list[FileAnswer] = []
            while not answers:
                await readable(helper.fileno())
                answers = helper.receive()
        except BaseException:
            helper.close()  # its answer would go to the next command
            raise
        self._idle.setdefault(user, []).append(helper)
        self._used.add(user)
        self._sweep = self._sweep or asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._dismiss_unused)
        if answers[0].failure:
            raise Invalid(answers[0].failure)
        return answers[0], helper.take_descriptors(len(command.files) if isinstance(command, OpenFiles) else 0)

    def _dismiss_unused(self) -> None:
        for user, idle in list(self._idle.items()):
            for helper in idle[: -_MOST_KEPT if user in self._used else None]:
                idle.remove(helper)
                helper.close()
            if not idle:
                del self._idle[user]
        self._used.clear()
        if self._sweep:
            self._sweep.cancel()
        self._sweep = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._dismiss_unused) if self._idle else None
