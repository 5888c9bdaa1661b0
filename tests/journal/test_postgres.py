"""What is peculiar to PostgreSQL: a commit counts only once the synchronous standby has it."""

import asyncio
import re

import pytest

from steppe.journal.base import JournalError
from steppe.state.entry import UnreadableData
from tests.client.agent import eventually
from tests.journal.stores import batch, opened, read_all, synchronous
from tests.postgres import Postgres

WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture
def pair():
    with Postgres(standby=True) as postgres:
        yield postgres


@synchronous
async def test_the_journal_and_its_lease_follow_a_promotion(pair):
    async with opened(pair.new_database(), "leader") as journal:
        await journal.append(batch(2))
        pair.primary.kill()
        appending = asyncio.create_task(journal.append(batch(3)))
        await asyncio.to_thread(pair.standby.promote)
        await appending
        assert await read_all(journal) == [batch(2), batch(3)]


@synchronous
async def test_an_append_is_not_confirmed_by_being_on_the_primary_alone(pair):
    url = pair.new_database()
    pair.primary.sql("ALTER ROLE steppe SET synchronous_commit = off")
    async with opened(url, "leader") as journal, opened(url) as reader:
        pair.standby.stop()
        appending = asyncio.create_task(journal.append(batch(2)))
        await asyncio.to_thread(eventually, lambda: pair.primary.sql(f"SELECT pg_cancel_backend(pid) {WAITING}"))
        while not await reader.read(0):  # it has become visible, and PostgreSQL has called that a success
            pass
        await asyncio.to_thread(eventually, lambda: appending.done() or pair.primary.sql(f"SELECT 1 {WAITING}"))
        assert not appending.done()
        pair.standby.start()
        await appending


@synchronous
async def test_attempts_do_not_pile_up_while_the_standby_is_away(pair):
    async with opened(pair.new_database(), "leader") as leader:
        pair.standby.stop()
        leader._primary.patience_seconds = 0.2
        await leader.close()
        for _ in range(10):
            with pytest.raises(JournalError, match="synchronous standby"):
                await leader.renew()
    eventually(lambda: int(pair.primary.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'steppe'")) <= 1)


@synchronous
async def test_a_later_layout_is_refused(postgres):
    url = postgres.new_database()
    async with opened(url) as journal:
        postgres.primary.sql("UPDATE steppe.layout SET version = 2", re.search(r"/(db\d+)", url)[1])
        with pytest.raises(UnreadableData, match="a later Steppe"):
            await journal.prepare()
