"""Agents, servers, shims and machines that die."""

import asyncio
import contextlib
import os
import random
import re
import sqlite3
import subprocess
import sys
import time

import msgspec
import psutil
import pytest
from msgspec.msgpack import encode
from msgspec.structs import replace

from steppe.config.settings import CleanupSettings
from steppe.link.calls import Done, Signal
from steppe.model.allocation import DETACHED, TaskState
from steppe.model.base import SECOND
from steppe.model.errors import Conflict, Unavailable
from steppe.model.task import LogPolicy
from steppe.node import database
from steppe.node.agent import NodeAgent
from steppe.node.allocation import lifecycle
from steppe.node.allocation.progress import received
from steppe.node.host.fingerprint import boot_id
from steppe.node.process.processes import kill_strays
from steppe.node.shim.family import start_ticks
from steppe.node.shim.protocol import FileRequest, OpenFiles, Place, Start, StreamFiles
from steppe.node.store import NodeIdentity, NodeStore
from tests.link.fake_server import eventually, in_loop
from tests.node.rig import Rig, alive, settings
from tests.node.specs import IDLE, allocation, batch, exit_codes, loop, retries, task

WAIT_FOR_GO = "until [ -e local/go ]; do sleep 0.01; done"
# Whether the kernel tells how a process ended to others than its parent
TELLS_STRANGERS = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 15)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@in_loop
async def test_tasks_logs_and_exit_codes_outlive_a_killed_agent(tmp_path):
    service = allocation(task(loop("echo $$; trap 'echo heard' USR1")))
    work = batch(task(f"{WAIT_FOR_GO}; seq 1 500000; exit 7", logs=LogPolicy(max_files=2, max_file_mb=1)))
    async with Rig(tmp_path, apart=True) as rig:
        before, _ = await asyncio.gather(rig.run(service), rig.run(work))
        pid = (await rig.printed(service, "ready")).split()[0]
        await rig.kill_agent()

        rig.path(work, "main/local/go").touch()
        await eventually(lambda: rig.text(work, "alloc/logs/main.stdout.3").endswith("500000\n"))
        logs = sorted(rig.path(work, "alloc/logs").glob("main.stdout.*"))
        assert [log.name for log in logs] == ["main.stdout.2", "main.stdout.3"]

        rig.reports.clear()
        await rig.start_agent()
        assert exit_codes((await rig.until(work, "failed")).tasks[0]) == [7]
        numbers = list(map(int, (await rig.logs(work)).split()))
        assert numbers == list(range(numbers[0], 500001))

        assert (await rig.until(service, "running")).tasks == before.tasks
        await rig.calls.ask(Signal(service.id, "SIGUSR1"), Done)
        await rig.printed(service, "heard")
        rig.order_stop(service)
        await rig.until(service, "complete")
        assert not alive(pid)


@in_loop
async def test_no_task_starts_twice_whenever_the_agent_is_killed(tmp_path):
    rng = random.Random(1)
    async with Rig(tmp_path, apart=True) as rig:
        for _ in range(6):
            rig.order(*(batch(task(f"echo ran; sleep {rng.random() / 20:.3f}")) for _ in range(6)))
            await asyncio.sleep(rng.random() ** 2 / 6)
            await rig.kill_agent()
            await rig.start_agent()
        for work in rig.allocations.values():
            assert exit_codes((await rig.until(work, "complete")).tasks[0]) == [0]
            assert rig.text(work) == "ran\n"


async def leave_about_to_start(folder, work, boot):
    """The disk as an agent leaves it when it dies just after deciding to start a task."""
    (folder / "node").mkdir()
    store = NodeStore(folder / "node")
    conditions = lifecycle.StartConditions(1, may_start=True, max_kill_timeout_ns=0, boot_id=boot)
    await store.save(work.id, lifecycle.advance(work, received(work, 1), conditions), work)
    store.close()


@pytest.mark.parametrize(("rebooted", "status", "output"), [(False, "complete", "ran\n"), (True, "failed", "")])
@in_loop
async def test_a_start_that_left_no_trace_is_made_good_unless_a_reboot_could_hide_it(
    tmp_path, rebooted, status, output
):
    work = batch(task("echo ran"))
    await leave_about_to_start(tmp_path, work, "an earlier boot" if rebooted else boot_id())
    rig = Rig(tmp_path)
    rig.allocations[work.id] = work
    async with rig:
        await rig.until(work, status)
        assert rig.text(work) == output


@in_loop
async def test_after_a_reboot_a_task_restarts_only_once_a_server_says_it_is_still_wanted(tmp_path, monkeypatch):
    kept, replaced = (allocation(task(f"echo up; {IDLE}", restart=retries(1, delay_ns=0))) for _ in range(2))
    async with Rig(tmp_path) as rig:
        await asyncio.gather(rig.run(kept), rig.run(replaced))
        await asyncio.gather(rig.printed(kept, "up"), rig.printed(replaced, "up"))
        await rig.kill_agent()
        await rig.stop()
        for process in (*rig.shims(), *rig.processes()):
            process.kill()
        await eventually(lambda: not rig.shims() and not rig.processes())
        ledger = tmp_path / "node/shim/ledger"
        ledger.write_bytes(ledger.read_bytes().replace(boot_id().encode(), boot_id()[::-1].encode()))
        monkeypatch.setattr("steppe.node.manager.boot_id", lambda: "the next boot")

        await rig.start_agent(wait=False)
        await asyncio.sleep(0.3)
        assert not rig.processes()
        rig.ended.add(rig.allocations.pop(replaced.id).id)
        await rig.start()
        await rig.printed(kept, "up", times=2)
        (state,) = (await rig.until(kept, lambda report: report.tasks[0].restarts == 1)).tasks
        assert any("The node restarted" in event.message for event in state.events)
        await rig.until(replaced, "complete")
        assert rig.text(replaced) == "up\n"


@linux_only
@pytest.mark.parametrize("agent_is_away", [False, True])
@in_loop
async def test_a_killed_shim_kills_no_task_loses_no_output_and_passes_off_no_failure(tmp_path, agent_is_away):
    daemon = "(env -i setsid sleep 600 & echo $!)"
    service = allocation(task(loop(f"{daemon}; echo $$; trap 'echo asked; exit' INT")))
    work = batch(task(f"echo ready; {WAIT_FOR_GO}; seq 1 100000; until [ -e local/end ]; do sleep 0.01; done; exit 3"))
    unseen = batch(task(f"echo ready; {WAIT_FOR_GO}; exit 4"))
    async with Rig(tmp_path) as rig:
        rig.order(service, work, unseen)
        pids, *_ = [(await rig.printed(each, "ready")).split()[:2] for each in (service, work, unseen)]
        if agent_is_away:
            await rig.kill_agent()
        (shim,) = rig.shims()
        shim.kill()
        await eventually(lambda: not alive(shim.pid))
        for each in (work, unseen):
            rig.path(each, "main/local/go").touch()
        if agent_is_away:
            await asyncio.sleep(0.3)
            await rig.start_agent()
        assert (await rig.printed(work, "100000")).split() == ["ready", *map(str, range(1, 100001))]
        assert exit_codes((await rig.until(unseen, "failed")).tasks[0]) in ([4], [-1])
        rig.path(work, "main/local/end").touch()
        assert exit_codes((await rig.until(work, "failed")).tasks[0]) == [3 if TELLS_STRANGERS else -1]

        assert all(map(alive, pids))
        rig.order_stop(service)
        await rig.until(service, "complete")
        assert rig.text(service).endswith("ready\nasked\n") and not any(map(alive, pids))


@linux_only
@in_loop
async def test_no_task_starts_twice_whenever_the_shim_is_killed(tmp_path):
    rng = random.Random(1)
    async with Rig(tmp_path) as rig:
        for _ in range(8):
            first, *others = (batch(task(f"echo ran >> local/ran; exit {code}")) for code in (0, 0, 0, 1, 1, 1, 1))
            await rig.run(first, lambda report: report.tasks[0].state == "dead")
            (shim,) = rig.shims()
            rig.order(*others)
            await asyncio.sleep(rng.random() ** 2 / 30)
            shim.kill()
        for work in rig.allocations.values():
            report = await rig.until(work, lambda report: report.tasks[0].state == "dead")
            ran = rig.text(work, "main/local/ran")
            is_success = ran == "ran\n" and work.group.tasks[0].config["args"][1].endswith("0")
            assert ran in ("", "ran\n") and (is_success or report.client_status == "failed")


@linux_only
def test_a_process_that_merely_has_a_tasks_old_id_is_spared(tmp_path):
    stranger = psutil.Popen(["sleep", "600"], start_new_session=True)
    try:
        assert kill_strays(tmp_path, (stranger.pid, start_ticks(stranger.pid) - 1)) == 0
        assert kill_strays(tmp_path, (stranger.pid, start_ticks(stranger.pid))) == 1
    finally:
        stranger.kill()
        stranger.wait()


@in_loop
async def test_a_stop_that_has_begun_finishes_without_the_agent(tmp_path):
    work = allocation(task(loop("trap 'echo asked' INT"), kill_timeout_ns=SECOND, restart=retries(5)))
    async with Rig(tmp_path) as rig:
        await rig.run(work)
        await rig.printed(work, "ready")
        rig.order_stop(work)
        await rig.printed(work, "asked")
        await rig.kill_agent()
        await eventually(lambda: not rig.shims())
        await rig.start_agent()
        assert exit_codes((await rig.until(work, "complete")).tasks[0]) == [137]
        assert rig.text(work) == "ready\nasked\n"


@in_loop
async def test_tasks_restart_and_end_while_the_server_is_away(tmp_path):
    work = batch(task(f"{WAIT_FOR_GO}; echo ran; exit 2", restart=retries(1)))
    async with Rig(tmp_path) as rig:
        await rig.run(work)
        await rig.stop()
        rig.path(work, "main/local/go").touch()
        await rig.printed(work, "ran", times=2)
        await rig.start()
        assert exit_codes((await rig.until(work, "failed")).tasks[0]) == [2, 2]


@in_loop
async def test_finished_work_is_not_run_again_even_after_it_was_collected(tmp_path):
    work = batch(task(f"echo ran >> {tmp_path}/runs"))
    async with Rig(tmp_path, cleanup=CleanupSettings(retention_ns=0)) as rig:
        await rig.run(work, "complete")
        for collected in (False, True):
            if collected:
                rig.forget(work)
                await eventually(lambda: work.id in rig.agent.manager.store.endings)
            await rig.kill_agent()
            rig.reports.clear()
            await rig.start_agent()
            await rig.run(work, "complete")
    assert (tmp_path / "runs").read_text() == "ran\n"


@in_loop
async def test_work_that_the_server_saw_start_is_not_started_by_a_node_with_no_record_of_it(tmp_path):
    work = replace(batch(), client_status="running", tasks=(TaskState("main", "running", start_time_ns=1),))
    async with Rig(tmp_path) as rig:
        await rig.run(work, "failed")
        assert not rig.path(work).exists()


@in_loop
async def test_while_the_store_refuses_writes_tasks_stop_and_new_work_is_given_back(tmp_path):
    old, new, later = allocation(), batch(task("echo ran")), batch(task("echo ran"))
    crashing = allocation(task(f"{WAIT_FOR_GO}; exit 1", restart=retries(5)))
    async with Rig(tmp_path) as rig:
        await rig.run(old)
        await rig.run(crashing)
        with contextlib.closing(sqlite3.connect(tmp_path / "node/node.db")) as store:
            for table in ("records", "facts"):
                store.execute(f"CREATE TRIGGER no_{table} BEFORE INSERT ON {table} BEGIN SELECT RAISE(FAIL, 'no'); END")
            store.execute("CREATE TRIGGER no_updates BEFORE UPDATE ON records BEGIN SELECT RAISE(FAIL, 'no'); END")
            assert (await rig.run(new, "failed")).returned and not rig.path(new).exists()
            assert "cannot store its state" in rig.hellos[-1].fingerprint.trouble
            rig.order_stop(old)
            await rig.until(old, "complete")
            rig.path(crashing, "main/local/go").touch()
            assert not (await rig.until(crashing, "failed")).returned
            store.executescript("DROP TRIGGER no_records; DROP TRIGGER no_updates; DROP TRIGGER no_facts")
        await eventually(lambda: not rig.hellos[-1].fingerprint.trouble and rig.links)
        await rig.run(later, "complete")
        assert (rig.text(later), rig.text(new)) == ("ran\n", "")


@pytest.mark.parametrize("is_full", [False, True])
@in_loop
async def test_a_store_of_level_1_opens_whole_even_on_a_full_disk(tmp_path, monkeypatch, is_full):
    work = batch(task("echo ran"))
    progress = received(work, 1)
    progress = progress.having(progress.tasks[0].dead(time.time_ns(), succeeded=True))
    (tmp_path / "node/allocations" / work.id).mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(tmp_path / "node/node.db")) as old, old:
        old.executescript(f"{database._LEVEL_1} PRAGMA user_version = 1")
        old.execute("INSERT INTO facts VALUES ('identity', ?)", (encode(NodeIdentity("id", "secret")),))
        row = work.id, encode(work.job), encode(replace(work, job=DETACHED))
        old.execute("INSERT INTO allocations VALUES (?, ?, ?)", row)
        old.execute("INSERT INTO progress VALUES (?, ?)", (work.id, encode(progress)))
    with monkeypatch.context() as patches:
        if is_full:
            patches.setattr(database, "_TO_LEVEL_2", "PRAGMA max_page_count = 1;" + database._TO_LEVEL_2)
        store = NodeStore(tmp_path / "node")
        assert (store.allocations, store._database.is_outdated) == ([(work, progress)], is_full)
        store.close()
    async with Rig(tmp_path) as rig:
        assert (await rig.run(work, "complete")).finished
        rig.forget(work)
        await eventually(lambda: rig.agent.manager.store.with_standing("forgotten"))
        await asyncio.sleep(0.2)
        assert rig.hellos[0].node_id == "id" and list(rig.path(work).iterdir()) == []


def test_state_that_is_newer_or_damaged_is_refused_and_left_alone(tmp_path):
    NodeAgent(settings(tmp_path, "http://127.0.0.1:1")).manager.store.close()
    file = tmp_path / "node/node.db"
    with contextlib.closing(sqlite3.connect(file)) as store:
        store.execute("PRAGMA user_version = 99")
    with pytest.raises(Conflict, match="format level 99"):
        NodeAgent(settings(tmp_path, "http://127.0.0.1:1"))
    file.write_bytes(b"not a database" * 100)
    with pytest.raises(Unavailable, match="Cannot read the node's state"):
        NodeAgent(settings(tmp_path, "http://127.0.0.1:1"))
    assert file.read_bytes() == b"not a database" * 100


def test_a_task_starts_though_its_shim_died_while_it_opened_its_output(tmp_path):
    out = os.fsencode(tmp_path / "out")
    files = StreamFiles(None, (1,), OpenFiles(b"/", [FileRequest(out, "append")]))
    start = Start("run", [b"/bin/echo", b"ran"], {}, b"/", Place(), files=files)
    child = (
        "import os, sys, msgspec; from steppe.node.shim import protocol, spawning;"
        "start = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=protocol.Start);"
        "spawning.become_parent_of_tasks(); shims, own = os.pipe(); os.close(shims);"
        "spawning.become_task(start, (0, 1, 2), own)"
    )
    subprocess.run([sys.executable, "-c", child], input=msgspec.msgpack.encode(start), check=True)
    assert (tmp_path / "out").read_text() == "ran\n"
