"""Any one machine is lost, under a steady load."""

import shlex
import signal
import subprocess
from pathlib import Path

import pytest

import steppe
from tests.agent import Agent
from tests.cli.shell import COMMAND
from tests.client.agent import eventually
from tests.conformance.programs import program
from tests.failover.fleet import Fleet
from tests.postgres import Postgres
from tests.server.load import Load


@pytest.fixture
def fleet(store, tmp_path):
    history = store.new_database() if isinstance(store, Postgres) else ""
    with Fleet(tmp_path, store.new_database(), history=history) as started:
        yield started


@pytest.fixture
def load(fleet, tmp_path):
    with Load(tmp_path, fleet.servers) as started:
        yield started


def test_the_leader_is_killed(fleet, load):
    for _ in range(2):
        first = fleet.leader()
        first.kill()
        fleet.leader(besides=first)
        load.await_progress()
        fleet.launch(first).ready()
    load.check(*fleet.servers)


def test_the_leader_is_frozen_past_its_lease_and_then_woken(fleet, load):
    first = fleet.leader()
    first.process.send_signal(signal.SIGSTOP)
    second = fleet.leader(besides=first)
    second.put_namespace("meanwhile")
    first.process.send_signal(signal.SIGCONT)
    assert first.get("/v1/namespace/meanwhile"), "its first answer must not come from the state that it had"
    load.check(*fleet.servers)
    assert fleet.leader() is second


def test_the_leader_is_cut_off_from_the_store(fleet, load):
    first = fleet.leader()
    for proxy in fleet.proxies(first):
        proxy.cut()
    fleet.leader(besides=first)
    with pytest.raises(steppe.Unavailable, match="No cluster leader"):
        first.put_namespace("refused")
    load.await_progress()
    for proxy in fleet.proxies(first):
        proxy.mend()  # what it had sent arrives now
    first.ready()
    load.check(*fleet.servers)
    assert [each["Name"] for each in first.get("/v1/namespaces")] == ["default"]


@pytest.mark.parametrize("store", ["etcd"], indirect=True)
def test_an_etcd_member_is_lost(store, fleet, load):
    store.leader().kill()
    load.await_progress()
    load.check(*fleet.servers)


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
def test_the_postgresql_standby_is_promoted(store, fleet, load):
    store.primary.kill()
    eventually(lambda: any("is away" in each for each in load.refusals))
    store.standby.promote()
    load.await_progress()
    load.check(*fleet.servers)


def test_the_disk_under_sqlite_fills_up(tmp_path):
    data = tmp_path / "server" / "data"
    data.mkdir(parents=True)
    mount = f'mount -t tmpfs -o size=16m disk {shlex.quote(str(data))} && exec "$@"'
    on_small_disk = (program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, "sh")
    if subprocess.run([*on_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces, for a small disk of its own")
    with Postgres() as postgres, Agent(data.parent, (*on_small_disk, *COMMAND)) as server:
        server.start("--history", postgres.new_database(), role="--server")
        with Load(tmp_path, [server]) as load:
            ballast = Path(f"/proc/{server.process.pid}/root{data}/ballast")
            with pytest.raises(OSError, match="No space"):
                ballast.write_bytes(bytes(16 << 20))
            eventually(lambda: sum("Check that disk's space" in each for each in load.refusals) > 3)
            ballast.unlink()
            load.check(server)
