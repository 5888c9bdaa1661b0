"""A server turns requests away for its store's sake only while it has fresh evidence that the store is away."""

import asyncio

import pytest

from steppe.journal.base import JournalError
from steppe.journal.shared import Lease, LeaseStatus, ServerRecord
from steppe.journal.witness import Witness
from steppe.model.base import SECOND
from steppe.server import membership as memberships
from steppe.server.membership import Membership


class ScriptedStore:
    """Each call takes a minute, and fails or not as the script says. It notes the verdict that held meanwhile."""

    def __init__(self, script):
        self.script, self.seconds, self.verdicts = script.split(), 0.0, []
        self.membership, self.is_over = None, asyncio.Event()

    async def survey(self):
        await self.answer("look")
        return LeaseStatus(Lease(), 0, 0, [])

    async def announce(self, record):
        await self.answer("announce")

    async def answer(self, call):
        self.seconds += 60
        self.verdicts.append(self.membership.store_is_away)
        if not self.script:
            self.is_over.set()
            await asyncio.Event().wait()
        step = self.script.pop(0)
        assert step.rstrip("!") == call
        if step.endswith("!"):
            raise JournalError("it does not answer")


@pytest.mark.parametrize(
    ("script", "is_away"),
    [
        pytest.param("look!", False, id="one timeout, as when the server itself was frozen"),
        pytest.param("look announce!", False, id="the same while it announced itself"),
        pytest.param("look! look!", True, id="silence"),
        pytest.param("look! look! look", False, id="an answer again, with the announcement on its way"),
        pytest.param("look announce! look announce! look", True, id="reads pass and writes hang"),
        pytest.param("look announce! look announce! look announce", False, id="writes pass again"),
    ],
)
def test_when_the_store_counts_as_away(tmp_path, monkeypatch, script, is_away):
    async def last_verdict():
        store, record = ScriptedStore(script), ServerRecord("http://us", "us", "dc1", "1", 1)
        monkeypatch.setattr(memberships, "clock", lambda: store.seconds)
        store.membership = Membership(
            store, Lease(0, "us", record.url, SECOND // 10), lambda: record, Witness(tmp_path)
        )
        tasks = [asyncio.create_task(store.membership.run()), asyncio.create_task(store.is_over.wait())]
        for done in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            done.result()
        return store.verdicts[-1]

    assert asyncio.run(last_verdict()) is is_away
