"""The agent's side of the shim: starting it, finding it again, and following its runs.

A run starts at most once, whoever dies and whenever. The shim writes a claim before it starts a task, and greets each
agent with every claim that it has. So a run that a greeting lacks has not started, and never will unless asked again.
"""

import asyncio
import contextlib
import fcntl
import logging
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from steppe.node.process.descriptors import readable
from steppe.node.process.file_helpers import FileHelpers
from steppe.node.shim.protocol import (
    Channel,
    Command,
    Credentials,
    Forget,
    Greeting,
    News,
    RunRecord,
    Start,
    StartHelper,
)

# The shim gets the package without its `__init__`, which would load the SDK.
_BOOTSTRAP = (
    "import sys; _, *arguments, package, libraries = sys.argv; sys.path.append(libraries);"
    "sys.modules['steppe'] = steppe = type(sys)('steppe'); steppe.__path__ = [package];"
    "from steppe.node.shim.main import main; main(*arguments)"
)
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_PAUSES_SECONDS = (0, 0.01, 0.05, 0.2, 1.0)  # before each try at reaching a shim
_FORGET_SECONDS = 1.0
_EXIT_SECONDS = 1.0
_LONGEST_SOCKET_PATH = 100

_news: msgspec.msgpack.Decoder[News] = msgspec.msgpack.Decoder(News)
_log = logging.getLogger(__name__)


class ShimClient:
    """No shim is started until one is needed. `shelter` is then given its process id, before any task starts."""

    def __init__(self, folder: Path, shelter: Callable[[int], None]) -> None:
        self.records: dict[str, RunRecord] = {}
        self.pid = 0
        self.connection = 0  # counts greetings
        self.files = FileHelpers(self._start_helper)
        self._folder, self._shelter = folder, shelter
        self._wanted: set[str] = set()  # the runs whose ends the agent has yet to store
        self._forgotten: list[str] = []
        self._channel: Channel[News] | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._connecting = asyncio.Lock()
        self._waiters: dict[str, asyncio.Future[None]] = {}
        self._is_flushing = self._is_blocked = False

    @property
    def is_connected(self) -> bool:
        return self._channel is not None

    def keep(self, runs: Iterable[str]) -> None:
        """Any other run that is over is forgotten at the next greeting."""
        self._wanted.update(runs)

    def forget(self, run: str) -> None:
        self._wanted.discard(run)
        if self.records.pop(run, None):
            if not self._forgotten:
                asyncio.get_running_loop().call_later(_FORGET_SECONDS, self._send_forgotten)
            self._forgotten.append(run)

    async def connect(self) -> None:
        """Raises `OSError`."""
        if self._channel:
            return
        async with self._connecting:
            for seconds in () if self._channel else _PAUSES_SECONDS:
                await asyncio.sleep(seconds)
                with contextlib.suppress(ConnectionError, FileNotFoundError):  # a shim that was just ending
                    await self._greet(Channel(self._dial(), _news))
                    break
            if not self._channel:
                raise OSError(f"The shim in {self._folder} does not answer.{self._last_error()}")

    def send(self, command: Command, descriptors: Sequence[int] = ()) -> None:
        """A start goes at once, and others at the end of the loop's turn. They are lost if the connection is."""
        if self._channel:
            self._channel.send(command, descriptors)
            if isinstance(command, Start):
                with contextlib.suppress(OSError):  # `_flush` meets it again
                    self._channel.flush()
            if not self._is_flushing:
                self._is_flushing = True
                asyncio.get_running_loop().call_soon(self._flush)

    async def changed(self, run: str) -> None:
        """Until there is news of the run, or the connection is lost."""
        self._waiters[run] = waiter = asyncio.get_running_loop().create_future()
        try:
            await waiter
        finally:
            del self._waiters[run]

    async def close(self) -> None:
        """The shim stays for as long as it has tasks. Otherwise it is gone before anyone may remove its folder."""
        self.files.close()
        self._hang_up()
        if self._child and all(record.is_over for record in self.records.values()):
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self._child.wait, _EXIT_SECONDS)

    async def _start_helper(self, user: Credentials | None, descriptor: int) -> None:
        await self.connect()
        self.send(StartHelper(user), [descriptor])

    def _hang_up(self) -> None:
        if self._channel:
            loop = asyncio.get_running_loop()
            loop.remove_reader(self._channel.fileno())
            loop.remove_writer(self._channel.fileno())
            self._channel.close()
        self._channel, self._is_blocked = None, False

    async def _greet(self, channel: Channel[News]) -> None:
        try:
            while not (news := channel.receive()):
                await readable(channel.fileno())
        except BaseException:
            channel.close()
            raise
        self._channel = channel
        asyncio.get_running_loop().add_reader(channel.fileno(), self._receive, channel)
        self._hear(news)

    def _receive(self, channel: Channel[News]) -> None:
        try:
            self._hear(channel.receive())
        except OSError:
            self._lose()

    def _hear(self, news: list[News]) -> None:
        for each in news:
            if isinstance(each, Greeting):
                self.pid, self.connection = each.pid, self.connection + 1
                self.records = {record.run: record for record in each.records if record.run in self._wanted}
                self.send(Forget([record.run for record in each.records if record.run not in self._wanted]))
            elif each.run in self._wanted:
                self.records[each.run] = each
                if (waiter := self._waiters.get(each.run)) and not waiter.done():
                    waiter.set_result(None)

    def _flush(self) -> None:
        self._is_flushing = False
        try:
            if self._channel and self._is_blocked == self._channel.flush():
                self._is_blocked, loop = not self._is_blocked, asyncio.get_running_loop()
                if self._is_blocked:
                    loop.add_writer(self._channel.fileno(), self._flush)
                else:
                    loop.remove_writer(self._channel.fileno())
        except OSError:
            self._lose()

    def _send_forgotten(self) -> None:
        self.send(Forget(self._forgotten))
        self._forgotten = []

    def _lose(self) -> None:
        _log.warning("Lost the shim, process %d. Another will take over its tasks.%s", self.pid, self._last_error())
        self._hang_up()
        for waiter in self._waiters.values():
            if not waiter.done():
                waiter.set_result(None)

    def _dial(self) -> socket.socket:
        """Whoever gets the lock knows that no shim is left, and hands the lock to a new one."""
        self._folder.mkdir(0o700, exist_ok=True)
        with contextlib.ExitStack() as stack, short_path(self._folder / "socket") as address:
            lock = os.open(self._folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(os.close, lock)
            listener = None
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                (self._folder / "socket").unlink(missing_ok=True)
                listener = stack.enter_context(socket.socket(socket.AF_UNIX))
                listener.bind(address)
                listener.listen()
            with socket.socket(socket.AF_UNIX) as connection:
                connection.setblocking(False)
                connection.connect(address)
                if listener:
                    self._start_shim(lock, listener.fileno())
                return connection.dup()

    def _start_shim(self, lock: int, listener: int) -> None:
        if self._child:
            self._child.wait()  # it has let go of the lock, so it is about to exit
        libraries = Path(msgspec.__path__[0]).parent
        arguments = map(str, (self._folder, lock, listener, Path(__file__).parents[2], libraries))
        with (self._folder / "errors").open("wb") as errors:
            self._child = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                cwd="/",
                env={name: os.environ[name] for name in _LOADER_VARIABLES if name in os.environ},
                pass_fds=(lock, listener),
                start_new_session=True,
            )
        self._shelter(self._child.pid)

    def _last_error(self) -> str:
        with contextlib.suppress(OSError, IndexError):
            return f" It said: {(self._folder / 'errors').read_text('utf-8', 'replace').splitlines()[-1]}"
        return ""


@contextlib.contextmanager
def short_path(path: Path) -> Iterator[str]:
    """A socket's address has little room, so a long path is reached through a link."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "to").symlink_to(path.parent)
        yield f"{folder}/to/{path.name}"
