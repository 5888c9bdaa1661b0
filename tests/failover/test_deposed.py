"""A leader that stood down with a write in doubt says what it is doing while it rebuilds its state."""

import asyncio
import contextlib

from steppe.config.settings import ServerSettings
from steppe.journal.base import JournalError
from steppe.journal.location import open_shared
from steppe.journal.shared import ServerRecord
from steppe.journal.witness import Witness
from steppe.server import server as servers
from steppe.server.leader_view import LeaderView
from steppe.server.peer import Peer
from steppe.server.shared_keyring import SharedKeyring
from steppe.state.entry import FORMAT_LEVEL
from tests.link.fake_server import eventually, in_loop
from tests.postgres import Postgres


@in_loop
async def test_a_deposed_leader_blames_neither_the_store_nor_an_election(tmp_path, monkeypatch):
    async def fail(*_):
        raise JournalError("The store is away.")

    async def recover_slowly(*arguments):
        causes.append(peer.why_leaderless)
        await asyncio.Event().wait()

    with Postgres() as postgres, contextlib.closing(Witness(tmp_path, is_shared=True)) as witness:
        journal, causes = open_shared(postgres.new_database(), 30.0), []
        journal.witness = witness
        record = ServerRecord("http://us", "us", "dc1", "1", FORMAT_LEVEL)
        peer = Peer(journal, ServerSettings(), "global", SharedKeyring(tmp_path / "keyring", "us"), record)
        await peer.start()
        monkeypatch.setattr(journal, "append", fail)
        monkeypatch.setattr(servers, "recover", recover_slowly)
        running = asyncio.create_task(peer.run())
        await eventually(lambda: peer.leads)
        await LeaderView.of(peer).rotate_signing_key("us")  # any write will do
        await eventually(lambda: causes)
        running.cancel()
        await asyncio.wait([running])
        await journal.close()
    assert causes == ["No cluster leader. The server is reading the journal again. Try again shortly."]
