"""What one server knows of the lease and of the other servers, from polling the store."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from steppe.journal.base import JournalError
from steppe.journal.damage import Truncated
from steppe.journal.shared import Lease, LeaseStatus, ServerRecord, SharedJournal
from steppe.journal.witness import Witness
from steppe.model.base import SECOND
from steppe.model.errors import Conflict, NotFound, did_you_mean
from steppe.server.lease import clock

FORGET_AFTER_SECONDS = 24 * 3600.0
_LONGEST_POLL_SECONDS = 0.2
_ANNOUNCEMENTS_PER_LEASE = 3
_CLOCK_SKEW_NS = 30 * SECOND
_BEATS_OF_A_DOUBLE = 3  # of another process under this server's URL; fewer may be left from its previous run
_log = logging.getLogger(__name__)


class Member(NamedTuple):
    record: ServerRecord
    status: Literal["alive", "failed", "left"]
    leads: bool


class _Announcement(NamedTuple):
    time_ns: int  # by the member's wall clock, which may be wrong, so it only tells announcements apart
    seen_at: float  # when this server first saw the announcement
    is_stale: bool  # whether it looked old at first sight; a running member soon announces itself again


class Membership:
    """Ages are measured up to the latest poll, so that an outage of the store makes no server look dead."""

    def __init__(
        self, journal: SharedJournal, claim: Lease, describe: Callable[[], ServerRecord | None], witness: Witness
    ) -> None:
        """`claim` is the lease as this server would hold it. `describe` gives None until it has read the journal."""
        self.survey = LeaseStatus(Lease(), -1, 0, [])
        self.asked_at = clock()  # when the latest poll was sent
        self.trouble = ""
        self.truncation: Truncated | None = None  # if the latest poll lacks entries that a server saw confirmed
        self._journal, self._claim, self._describe, self._witness = journal, claim, describe, witness
        self._seconds = claim.duration_ns / SECOND
        self._news = asyncio.Event()
        self._beat_at = self._reached_at = clock()
        self._announced_at = float("-inf")
        self._heard: dict[str, _Announcement] = {}  # by URL
        self._doubles = 0
        self._failures = {"look": 0, "announce": 0}  # in a row, for each step of a poll

    @property
    def lease_is_free(self) -> bool:
        """Whether a standby may take the lease. A lease in its own name is left from leadership that has ended."""
        lease = self.survey.lease
        if self.survey.beat < 0 or self.trouble:
            return False
        return lease.holder in ("", self._claim.holder) or self._silence > lease.duration_ns / SECOND

    @property
    def leader_url(self) -> str | None:
        """The URL of another server that holds the lease and is not overdue."""
        lease = self.survey.lease
        is_prompt = self._silence < lease.duration_ns / SECOND / 2
        return lease.url if lease.holder and lease.url != self._claim.url and is_prompt else None

    @property
    def last_contact_seconds(self) -> float:
        """The time since a leader was last seen to be alive."""
        return clock() - self._beat_at

    @property
    def store_is_away(self) -> bool:
        """One failure shows nothing, since a server that was frozen wakes to a timeout of its own making."""
        return max(self._failures.values()) > 1 and clock() - self._reached_at > self._seconds / 2

    @property
    def others(self) -> list[ServerRecord]:
        """The other servers, with those that are down, since they will come back to the same journal."""
        return [each for each in self.survey.members if each.url != self._claim.url]

    def members(self, leader_url: str | None) -> list[Member]:
        ourselves = [Member(each, "alive", each.url == leader_url) for each in filter(None, [self._describe()])]
        others = [Member(each, self._status(each), each.url == leader_url) for each in self.others]
        return sorted([*ourselves, *others], key=lambda each: (each.record.name, each.record.url))

    async def run(self) -> None:
        """Poll the store and announce this server, until cancelled."""
        while True:
            try:
                for name, step in (("look", self.look), ("announce", self._announce_if_due)):
                    await step()
                    self._failures[name] = 0
            except JournalError as error:
                self._failures[name] += 1
                if not self.trouble:
                    _log.warning("%s", error)
                self.trouble = str(error)
            else:
                if self.trouble:
                    _log.info("The store is back")
                self.trouble, self._reached_at = "", clock()
            self._news.set()
            self._news.clear()
            await asyncio.sleep(min(_LONGEST_POLL_SECONDS, self._seconds / 10))

    async def wait(self) -> None:
        """Wait for the next poll."""
        await self._news.wait()

    async def look(self) -> None:
        asked_at, confirmed = clock(), self._witness.confirmed
        survey, now = await self._journal.survey(), clock()
        if (survey.lease, survey.beat) != (self.survey.lease, self.survey.beat):
            self._beat_at = now
            self._refuse_double(survey.lease)
        self._heard = {each.url: self._hearing(each, now) for each in survey.members}
        self.survey, self.asked_at, self.truncation = survey, asked_at, survey.truncation(confirmed)

    async def announce(self) -> None:
        if record := self._describe():
            await self._journal.announce(record)
            self._announced_at = clock()

    async def leave(self) -> None:
        if not self.trouble and not self._doubles and (record := self._describe()):
            with contextlib.suppress(JournalError):
                await self._journal.announce(replace(record, has_left=True))

    async def forget(self, name: str) -> None:
        """Remove a server by its name or address. A running server is refused, since it would announce itself again."""
        names = {each.record.url: (each.record.name, each.record.url.partition("//")[2]) for each in self.members(None)}
        named = [each for each in self.members(None) if name in names[each.record.url]]
        if not named:
            hint = did_you_mean(name, [each[0] for each in names.values()])
            raise NotFound(f'There is no server "{name}".{hint} `steppe server members` lists them.')
        if not (gone := [each.record for each in named if each.status != "alive"]):
            raise Conflict(f'The server "{name}" is running. Stop it first.')
        for record in gone:
            await self._journal.forget(record.url)
        await self.look()

    @property
    def _silence(self) -> float:
        return self.asked_at - self._beat_at

    async def _announce_if_due(self) -> None:
        if clock() - self._announced_at > self._seconds / _ANNOUNCEMENTS_PER_LEASE:
            await self.announce()
            for other in self.others:
                if (heard := self._heard.get(other.url)) and self.asked_at - heard.seen_at > FORGET_AFTER_SECONDS:
                    await self._journal.forget(other.url)

    def _hearing(self, record: ServerRecord, now: float) -> _Announcement:
        if (before := self._heard.get(record.url)) is None:
            return _Announcement(record.time_ns, now, abs(time.time_ns() - record.time_ns) > _CLOCK_SKEW_NS)
        return before if before.time_ns == record.time_ns else _Announcement(record.time_ns, now, is_stale=False)

    def _status(self, record: ServerRecord) -> Literal["alive", "failed", "left"]:
        if record.has_left:
            return "left"
        heard = self._heard[record.url]
        return "alive" if not heard.is_stale and self.asked_at - heard.seen_at < self._seconds else "failed"

    def _refuse_double(self, lease: Lease) -> None:
        is_double = lease.url == self._claim.url and lease.holder != self._claim.holder
        self._doubles = self._doubles + 1 if is_double else 0
        if self._doubles > _BEATS_OF_A_DOUBLE:
            raise Conflict(
                f"The leader also gives its address as {lease.url}. "
                "Give each server one at which the others reach it, with -bind or -advertise."
            )
