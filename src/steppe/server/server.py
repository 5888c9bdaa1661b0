"""A server: it reads the journal, leads for as long as all goes well, and starts afresh from the journal if not."""

import asyncio
import gc
import logging
from collections.abc import Collection

from steppe.config.settings import ServerSettings
from steppe.control.broker import JOB_TYPES
from steppe.control.operations import cluster
from steppe.garbage import loading
from steppe.journal.base import Journal, JournalError
from steppe.journal.damage import Damaged
from steppe.journal.replay import Recovery, pack, recover
from steppe.journal.rescue import save_rescued
from steppe.model.errors import Conflict, Invalid, Unavailable
from steppe.model.job import JobType
from steppe.server.compactor import NO_PIN, RetentionPin
from steppe.server.effects_buffer import NO_FOLLOWER, EffectsBuffer
from steppe.server.guard import CostGuard
from steppe.server.keyring import Keyring
from steppe.server.membership import Member
from steppe.server.replica import Replica
from steppe.server.runtime import LeaderRuntime
from steppe.state.entry import FORMAT_LEVEL, require_writable
from steppe.state.reading import FIRST_INDEX
from steppe.state.snapshot import Snapshot
from steppe.state.state import State

MAX_SCHEDULERS = 64
_RETRY_SECONDS = 0.5
_log = logging.getLogger(__name__)


class Server:
    """The only server on its journal. `Peer` is one of several."""

    def __init__(
        self, journal: Journal, settings: ServerSettings, region: str, keyring: Keyring, pin: RetentionPin = NO_PIN
    ) -> None:
        self.settings, self.region, self.keyring = settings, region, keyring
        self.follower = NO_FOLLOWER  # to be set before `start`
        self.replica: Replica | None = None  # on a standby
        self.schedulers = 0
        self.job_types: tuple[JobType, ...] = ()
        assert journal.witness is not None
        self._journal, self._witness, self._pin = journal, journal.witness, pin
        self._guard = CostGuard()
        self._runtime: LeaderRuntime | None = None
        self._trouble = "The server is still reading its journal. Try again shortly."
        self._restoring: tuple[State, asyncio.Future[None]] | None = None
        self._has_recovered = False
        self.configure_schedulers(settings.num_schedulers, settings.enabled_schedulers)

    @property
    def runtime(self) -> LeaderRuntime:
        if self._runtime is None or self._runtime.ended is not None:
            raise Unavailable(f"No cluster leader. {self._trouble}")
        return self._runtime

    @property
    def level(self) -> int:
        """The highest format that every server reads."""
        return FORMAT_LEVEL

    @property
    def leader_url(self) -> str | None:
        """None while there is no leader, and for a lone server, which does not know its own URL."""
        return None

    @property
    def last_contact_seconds(self) -> float:
        """The time since a leader was last known to be alive."""
        return 0.0

    def require_leader(self) -> None:
        """Raise `Unavailable` unless this server leads, or can forward requests to one that does."""
        _ = self.runtime

    def members(self) -> list[Member]:
        """The servers that share the journal, with this one; none for a lone server."""
        return []

    async def forget(self, name: str) -> None:
        raise Conflict("This server is the cluster's only one, since it was started without -store.")

    def configure_schedulers(self, count: int, job_types: Collection[str]) -> None:
        """As in Nomad this is not stored: a restart brings back what the agent's configuration says."""
        if not 0 <= count <= MAX_SCHEDULERS:
            raise Invalid(f"The number of schedulers must be from 0 to {MAX_SCHEDULERS}, not {count}.")
        if unknown := set(job_types) - {*JOB_TYPES, "_core"}:  # Nomad lists its garbage collector among them
            raise Invalid(f'There is no scheduler "{min(unknown)}". Choose from: {", ".join(JOB_TYPES)}.')
        self.schedulers, self.job_types = count, tuple(each for each in JOB_TYPES if each in job_types)
        if self._runtime:
            self._runtime.leader.scheduling.configure(count, self.job_types)
            self._runtime.wake()

    async def start(self) -> None:
        """Read the journal. Raises a `Refusal` if it cannot be used."""
        try:
            recovery = await self._recover()
        except Damaged as damage:
            raise self._witness.explain(damage) from damage
        self.keyring.require_keys_of(recovery.state.sealed())
        self._begin(recovery)

    async def run(self) -> None:
        """Lead until cancelled, starting afresh from the journal after each failure. Call `start` first."""
        with self._guard.armed():
            while True:
                try:
                    if self._restoring:
                        await self._start_from_restored()
                    elif self._runtime is None or self._runtime.ended is not None:
                        await self.start()
                    await self.runtime.run()
                except JournalError as error:
                    _log.error("%s Reading the journal again.", error)
                    await self._pause(str(error))
                except Damaged as damage:
                    if self._runtime:
                        await save_rescued(self._witness.folder, self._runtime.state, epoch=0)
                    raise self._witness.explain(damage) from damage
                except Exception:
                    if self._runtime is None:
                        raise  # the journal itself cannot be replayed
                    _log.exception("The leader failed. Its state is being rebuilt from the journal.")
                    await self._pause("The server met a fault, and is reading its journal again.")

    async def restore(self, state: State) -> None:
        """Put this state in the place of the cluster's. Indexes go on rising, so that readers notice."""
        runtime = self.runtime
        require_writable(state.level, self.level)
        if self._restoring:
            raise Conflict("Another snapshot is being restored. Wait for that to end.")
        state.index = max(state.index, runtime.state.index) + 1
        cluster.inherit_identity(state, runtime.state)
        done = asyncio.get_running_loop().create_future()
        self._restoring, self._trouble = (state, done), "A snapshot is being restored. Try again shortly."
        runtime.end(self._trouble)
        del state, runtime
        await asyncio.shield(done)

    async def _recover(self) -> Recovery:
        self._runtime = None
        if self._has_recovered:
            gc.unfreeze()
            gc.collect()  # free the previous state before its successor is built
        self._has_recovered = True
        with loading():
            recovery = await recover(self._journal, self._witness.confirmed, self.follower.replay)
        self.follower.follow(recovery.state, ())
        return recovery

    def _begin(self, recovery: Recovery, recent: EffectsBuffer | None = None) -> None:
        self._witness.record(recovery.confirmed)
        runtime = self._runtime = LeaderRuntime(
            self._journal,
            recovery,
            self.settings,
            self.region,
            self._guard,
            self.keyring,
            self._pin,
            self.follower,
            recent,
        )
        runtime.commits.cluster_id = lambda: recovery.state.cluster_id
        runtime.leader.level = self.level
        runtime.leader.follow_last_leaders_clock(runtime.now_ns())
        runtime.leader.scheduling.configure(self.schedulers, self.job_types)
        if (first := self.settings.default_scheduler_config) and runtime.state.index == FIRST_INDEX:
            runtime.change("agent", lambda draft: cluster.put_settings(draft, first))
        gc.freeze()  # what was loaded is long-lived, and no full collection should walk it again

    async def _start_from_restored(self) -> None:
        assert self._restoring is not None and self._runtime is not None
        (state, done), self._restoring = self._restoring, None
        # Every server's witness still names the cluster that is being replaced.
        former_ids = sorted(
            {*self._runtime.compactor.former_ids, self._runtime.state.cluster_id} - {"", state.cluster_id}
        )
        try:
            await self._journal.write_snapshot(state.index, pack(Snapshot(state), former_ids))
            del state
            self._begin(await self._recover())
        except (JournalError, Damaged) as error:
            done.set_exception(error)
            raise
        done.set_result(None)

    async def _pause(self, trouble: str) -> None:
        self._trouble = trouble
        await asyncio.sleep(_RETRY_SECONDS)
