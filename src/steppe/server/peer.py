"""One of several servers on a shared journal: a standby that follows it, until it gets the lease and leads."""

import asyncio
import contextlib
import gc
import logging
import secrets
import time

from msgspec.structs import replace

from steppe.config.settings import ServerSettings
from steppe.journal.base import JournalError
from steppe.journal.damage import Damaged, Truncated
from steppe.journal.replay import Recovery
from steppe.journal.rescue import save_rescued
from steppe.journal.shared import Denied, Lease, LeaseStatus, ServerRecord, SharedJournal
from steppe.link.dialer import PATIENCE_SECONDS
from steppe.model.base import SECOND
from steppe.model.errors import Refusal, Unavailable
from steppe.server.compactor import NO_PIN, RetentionPin
from steppe.server.lease import LeaseRenewer
from steppe.server.membership import Member, Membership
from steppe.server.replica import LogDiverged, Replica
from steppe.server.runtime import LeaderRuntime
from steppe.server.server import Server
from steppe.server.shared_keyring import SharedKeyring
from steppe.state.state import State

_ELECTING = "The servers are choosing one. Try again shortly."
_REREADING = "The server is reading the journal again. Try again shortly."
_WATCH_SECONDS = 0.1
_REREAD_SECONDS = 10.0  # between attempts to read a damaged journal
_log = logging.getLogger(__name__)


class Peer(Server):
    def __init__(
        self,
        journal: SharedJournal,
        settings: ServerSettings,
        region: str,
        keyring: SharedKeyring,
        record: ServerRecord,
        pin: RetentionPin = NO_PIN,
    ) -> None:
        """`pin` is for this server's own readers of the journal. The leader honours every server's pin."""
        super().__init__(
            journal, settings, region, keyring, RetentionPin(self._needed, min(pin.max_bytes, journal.spare_bytes))
        )
        self._shared, self._record, self._own_pin = journal, record, pin
        self._claim = Lease(0, secrets.token_hex(8), record.url, settings.lease_ns)
        self.membership = Membership(journal, self._claim, self._describe, self._witness)
        keyring.others = lambda: self.membership.others
        self._renewer: LeaseRenewer | None = None
        self._index = 0  # of its latest state; 0 until it has shown that it can read the journal
        self._epoch = 0  # the latest epoch in which it has led or followed
        self._deposed_state: State | None = None  # kept until the journal is seen to have all that was confirmed

    @property
    def runtime(self) -> LeaderRuntime:
        if not self.leads:
            raise Unavailable(self.why_leaderless)
        assert self._runtime is not None
        return self._runtime

    @property
    def leads(self) -> bool:
        return bool(self._runtime and self._runtime.ended is None and self._renewer and self._renewer.holds)

    @property
    def leader_url(self) -> str | None:
        return self._record.url if self.leads else self.membership.leader_url

    @property
    def why_leaderless(self) -> str:
        return f"No cluster leader. {self.membership.trouble or self._trouble}"

    @property
    def level(self) -> int:
        return min(each.level for each in (self._record, *self.membership.others))

    @property
    def last_contact_seconds(self) -> float:
        return self.membership.last_contact_seconds

    def require_leader(self) -> None:
        if not self.leads and (self.membership.store_is_away or not self.membership.leader_url or not self.replica):
            raise Unavailable(self.why_leaderless)

    def members(self) -> list[Member]:
        is_out_of_date = self.membership.store_is_away and not self.leads
        return self.membership.members(None if is_out_of_date else self.leader_url)

    async def forget(self, name: str) -> None:
        await self.membership.forget(name)

    async def start(self) -> None:
        """A store that is only away is waited for in `run`, since machines come up in any order."""
        try:
            await self._load()
        except Damaged as damage:
            raise self._witness.explain(damage) from damage
        except Denied:
            raise
        except JournalError as error:
            self._trouble = str(error)

    async def run(self) -> None:
        duties = [asyncio.create_task(self.membership.run()), asyncio.create_task(self._follow_or_lead())]
        try:
            with self._guard.armed():
                for each in (await asyncio.wait(duties, return_when=asyncio.FIRST_COMPLETED))[0]:
                    each.result()
        finally:
            for duty in duties:
                duty.cancel()
            await asyncio.gather(*duties, return_exceptions=True)
            await self.membership.leave()

    async def _follow_or_lead(self) -> None:
        while True:
            await self.membership.wait()
            try:
                if self.membership.truncation:
                    await self._refuse(self.membership.truncation)
                    continue
                if self.replica is None:
                    await self._load()
                if self.membership.survey.head > self._index:
                    await self._follow(self.membership.survey)
                self._adopt_confirmations()
                if self.membership.lease_is_free:
                    await self._campaign()
            except JournalError as error:
                _log.log(logging.DEBUG if self.membership.trouble else logging.WARNING, "%s", error)
                self._trouble = str(error)
            except Damaged as damage:
                await self._refuse(damage)
                await asyncio.sleep(_REREAD_SECONDS)
            except LogDiverged:
                _log.info("The journal does not go on from index %d, so it is read afresh", self._index)
                self._drop_replica(_REREADING)

    async def _refuse(self, damage: Damaged) -> None:
        """Serve nothing from a damaged journal. The server stays up to say why, and goes on once it is put right."""
        if (trouble := str(self._witness.explain(damage))) != self._trouble:
            _log.error("%s", trouble)
        state = self.replica.state if self.replica else self._deposed_state
        if self.replica:
            self._drop_replica(trouble)
        self._trouble, self._deposed_state = trouble, None
        if state and isinstance(damage, Truncated):
            await save_rescued(self._witness.folder, state, self._epoch)

    def _note_read(self, recovery: Recovery, survey: LeaseStatus) -> None:
        """`survey` is from just before the journal was read."""
        self._epoch = max(self._epoch, survey.lease.epoch)
        if not survey.head_may_be_unconfirmed:
            self._witness.record(recovery.confirmed)

    def _adopt_confirmations(self) -> None:
        """Where reading an entry does not prove that it was confirmed, the leader's announcement does."""
        assert self.replica is not None
        state = self.replica.state
        for each in self.membership.others:
            if each.confirmed.cluster_id == state.cluster_id and each.confirmed.index <= state.index:
                self._witness.record(each.confirmed)

    async def _load(self) -> None:
        await self._shared.prepare()
        survey = await self._shared.survey()
        if self._deposed_state:
            if truncation := survey.truncation(self._witness.confirmed):
                raise truncation
            self._deposed_state, self._trouble = None, _REREADING
        recovery = await self._recover()
        if recovery.state.index < survey.head and not survey.head_may_be_unconfirmed:
            raise Truncated(recovery.state.index, survey.head, "another server")
        if not self._index:
            self.keyring.require_keys_of(recovery.state.sealed())
        self._note_read(recovery, survey)
        self.replica, self._index, self._trouble = (
            Replica(self._shared, recovery, self.follower),
            recovery.state.index,
            _ELECTING,
        )
        gc.freeze()

    async def _follow(self, survey: LeaseStatus) -> None:
        assert self.replica is not None
        try:
            await self.replica.follow(survey.head)
        finally:
            self._index = self.replica.state.index
        self._note_read(self.replica.recovery, survey)
        self._trouble = _ELECTING

    def _drop_replica(self, why: str) -> None:
        assert self.replica is not None
        self.replica.end(why)
        self.replica, self._trouble = None, why

    async def _campaign(self) -> None:
        seen, asked_at = self.membership.survey, self.membership.asked_at
        lease = replace(self._claim, epoch=seen.lease.epoch + 1)
        if not await self._shared.seize(seen, lease):
            return
        self._shared.lease, self._epoch = lease, lease.epoch
        renewer = self._renewer = LeaseRenewer(self._shared.twin(), asked_at)
        watch = asyncio.create_task(self._watch(renewer))
        try:
            await self._take_over()
            _log.info("Leading from index %d, in epoch %d", self._index, lease.epoch)
            await self._lead()
        finally:
            watch.cancel()
            self._runtime = self._renewer = None
            if self._restoring:  # a restore that was asked for just as leadership failed must not wait for the next
                self._restoring[1].set_exception(Unavailable("The leader stood down. Nothing was restored; try again."))
                self._restoring = None
            try:
                if renewer.holds:  # whoever takes the lease next must know how far this server got
                    with contextlib.suppress(JournalError):
                        await self.membership.announce()
            finally:
                await renewer.give_up()

    async def _take_over(self) -> None:
        """Catch up and begin to lead. With the lease taken, no other server can append to the journal."""
        survey = await self._shared.survey()
        if truncation := survey.truncation(self._witness.confirmed):
            raise truncation
        await self._follow(survey)
        assert self.replica is not None
        if self._index != survey.head:
            raise LogDiverged
        recovery, recent = self.replica.recovery, self.replica.recent
        self._drop_replica(_ELECTING)
        self._begin(recovery, recent)

    async def _lead(self) -> None:
        """Lead until the lease lapses, or the journal or the leader fails."""
        try:
            while self._runtime:
                await self._runtime.run()
                if not self._restoring:
                    break
                await self._start_from_restored()
        except (JournalError, Damaged):
            self._deposed_state = self._runtime.state if self._runtime else None
            raise
        except Exception:
            _log.exception("The leader failed. It stands down, and its state is being rebuilt from the journal.")
            self._trouble = _REREADING
            return
        assert self._runtime is not None
        runtime, self._trouble = self._runtime, _ELECTING
        self._index = runtime.commits.durable
        if runtime.state.index == self._index:  # nothing is in doubt, so the state is as good as a standby's
            self.replica = Replica(self._shared, runtime.compactor.recovery(), self.follower, runtime.recent)
        else:
            self._deposed_state, self._trouble = runtime.state, _REREADING

    async def _watch(self, renewer: LeaseRenewer) -> None:
        alive: set[str] = set()
        while True:
            renewer.keepalive()
            if (runtime := self._runtime) and runtime.ended is None:
                if not renewer.holds:
                    _log.warning("Standing down. %s", renewer.trouble)
                    runtime.end(f"{renewer.trouble} The request was not confirmed; try it again shortly.")
                elif self.membership.truncation:
                    runtime.end(str(self._witness.explain(self.membership.truncation)))
                runtime.leader.level = self.level
                before, alive = alive, {each.record.url for each in self.members() if each.status == "alive"}
                if before - alive:  # nodes that were connected through a lost standby have yet to notice
                    runtime.leader.heartbeats.extend_deadlines(runtime.now_ns() + int(PATIENCE_SECONDS * SECOND))
            await asyncio.sleep(_WATCH_SECONDS)

    def _needed(self) -> int | None:
        claims = [self._own_pin.needed(), *(each.needed for each in self.membership.others)]
        return min((each for each in claims if each is not None), default=None)

    def _describe(self) -> ServerRecord | None:
        if not self._index:
            return None
        index, behind = self._runtime.commits.durable if self._runtime else self._index, self._own_pin.needed()
        needed = index if behind is None else min(index, behind)
        confirmed = self._witness.confirmed
        return replace(
            self._record, needed=needed, key_ids=self._key_ids(), time_ns=time.time_ns(), confirmed=confirmed
        )

    def _key_ids(self) -> tuple[str, ...]:
        try:
            return tuple(self.keyring.key_ids)
        except Refusal:  # as while the file is being copied; whoever needs a key is told
            return ()
