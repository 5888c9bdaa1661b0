"""The host driver, and what a task takes from its submitter."""

import asyncio
import contextlib
import getpass
import os
import pwd
import shutil
import sys
import tempfile
from functools import partialmethod
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from steppe.link.calls import Chunk, ReadLogs
from steppe.link.lookups import SubmitterEnvironment
from steppe.model.errors import Conflict, NotFound
from steppe.model.task import OutputFiles, Resources, Task
from steppe.node.drivers.exec.cgroups import Cgroups
from tests.link.fake_server import eventually, in_loop
from tests.node.rig import Rig, alive
from tests.node.specs import NO_RESTART, batch, loop, retries, task

USER = pwd.getpwnam("nobody" if os.geteuid() == 0 else getpass.getuser())
SECRET = "s3cr3t-${NOMAD_DC}"
ENVIRONMENT = {
    "PATH": "bin:/usr/bin:/bin",
    "HOME": "/their/home",
    "KEY": SECRET,
    "NOMAD_TOKEN": "theirs",
    "CUDA_VISIBLE_DEVICES": "3",
    "STEPPE_ARRAY_INDEX": "7",
    "NOMAD_PORT_http": "80",
    "RANK": "2",
}


@pytest.fixture
def folder():
    """One that the submitter can reach, with a folder `work` of their own."""
    made = Path(tempfile.mkdtemp())
    made.chmod(0o755)
    (made / "work").mkdir()
    os.chown(made / "work", USER.pw_uid, USER.pw_gid)
    yield made
    shutil.rmtree(made)


class HostRig(Rig):
    def __init__(self, folder, **options):
        super().__init__(folder, **options)
        self.work, self.asked, self.answer = self.folder / "work", 0, self._answer

    async def _answer(self, call, stream):
        self.asked += 1
        return SubmitterEnvironment(ENVIRONMENT)

    def job(self, script="", *, config=None, user=USER.pw_name, group=None, slot=0, **fields):
        config = {"command": "sh", "args": ["-c", script], "work_dir": str(self.work)} | (config or {})
        main = Task("main", "host", config, **{"restart": NO_RESTART} | fields)
        return batch(main, job={"unix_user": user, "environment_id": "e1"}, group=group, slot=slot)


def cause(report):
    return " ".join(event.message for event in report.tasks[0].events)


@in_loop
async def test_a_task_and_its_guests_have_the_submitters_user_folder_and_environment(folder):
    async with HostRig(folder) as rig:
        script = 'echo "$(id -u) $(pwd) $HOME $KEY $NOMAD_TOKEN $OWN [$CUDA_VISIBLE_DEVICES$NOMAD_PORT_http$RANK]"'
        expected = f"{USER.pw_uid} {rig.work} /their/home {SECRET} theirs /their/home ${{HOME}} []\n"
        env = {"OWN": "${HOME} $${HOME}", "CUDA_VISIBLE_DEVICES": "0"}
        work = rig.job(loop(f"{script}; cat /proc/self/cgroup > cgroup"), env=env)
        await rig.run(work)
        assert await rig.printed(work, "ready") == f"{expected}ready\n"
        await rig.kill_agent()
        await rig.start_agent()
        guest = await rig.execute(work, f"{script}; cat; cmp cgroup /proc/self/cgroup", b"typed")
        assert guest == (f"{expected}typed".encode(), b"", 0)
        files = (file for file in (folder / "node").rglob("*") if file.is_file() and "logs" not in file.parts)
        assert [file for file in files if b"s3cr3t" in file.read_bytes()] == []
        assert "s3cr3t" not in repr(rig.history)


@in_loop
async def test_an_array_asks_for_its_environment_once_and_finds_its_program_on_the_submitters_path(folder):
    async with HostRig(folder) as rig:
        (rig.work / "bin").mkdir()
        (rig.work / "bin/mine").write_text('#!/bin/sh\necho "$STEPPE_JOB_ID $STEPPE_ARRAY_INDEX $1"')
        (rig.work / "bin/mine").chmod(0o755)
        config = {"command": "mine", "args": ["$${NOMAD_DC} $$${x} *"]}
        members = [rig.job(config=config, group={"count": 3}, slot=slot) for slot in range(3)]
        rig.order(*members)
        for slot, member in enumerate(members):
            await rig.until(member, "complete")
            assert await rig.logs(member) == f"demo {slot} ${{NOMAD_DC}} $${{x}} *\n".encode()
        assert rig.asked == 1


@in_loop
async def test_what_cannot_start_fails_with_its_cause(folder):
    async with HostRig(folder) as rig:
        (folder / "closed").mkdir(0o000)
        cases = {
            f"Cannot enter {folder}/absent: No such file": rig.job(config={"work_dir": f"{folder}/absent"}),
            f"Cannot enter {folder}/closed: Permission denied": rig.job(config={"work_dir": f"{folder}/closed"}),
            "Cannot run absent: No such file": rig.job(config={"command": "absent"}),
            'no user "stranger"': rig.job(user="stranger"),
            "no Unix user": rig.job(user=""),
            f"Cannot open {folder}/closed/out: Permission denied": rig.job(output=OutputFiles(f"{folder}/closed/out")),
        }
        rig.order(*cases.values())
        for expected, work in cases.items():
            assert expected in cause(await rig.until(work, "failed"))
        (folder / "closed").chmod(0o700)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@in_loop
async def test_another_user_of_the_node_cannot_read_a_tasks_logs(folder):
    async with HostRig(folder) as rig:
        first = rig.job('echo private; until grep private "$NOMAD_ALLOC_DIR/logs/main.stdout.0"; do sleep 0.01; done')
        await rig.run(first, "complete")
        nosy = rig.job(f"cat {rig.path(first)}/alloc/logs/*", user="daemon")
        assert (await rig.run(nosy, "failed")).output[0].stdout == b""


@in_loop
async def test_a_stop_sends_sigterm_to_every_process(folder):
    async with HostRig(folder) as rig:
        child = loop("trap 'echo child; exit' TERM")
        work = rig.job(f"trap 'wait; echo parent; exit' TERM; ({child}) & wait")
        await rig.run(work)
        await rig.printed(work, "ready")
        rig.order_stop(work)
        assert not (await rig.until(work, "complete")).finished
        assert rig.text(work) == "ready\nchild\nparent\n"


@pytest.mark.skipif("memory" not in Cgroups().enforced, reason="needs a memory cgroup")
@in_loop
async def test_a_kill_for_memory_is_told_apart(folder):
    async with HostRig(folder) as rig:
        small = Resources(memory_mb=16)
        hungry, killed = rig.job("tail /dev/zero", resources=small), rig.job("kill -9 $$", resources=small)
        assert (await rig.run(hungry, "failed")).tasks[0].ran_out_of_memory
        assert not (await rig.run(killed, "failed")).tasks[0].ran_out_of_memory


@in_loop
async def test_output_goes_to_the_submitters_files(folder):
    async with HostRig(folder) as rig:
        (rig.work / "in").write_text("read\n")
        work = rig.job(loop("cat; echo oops >&2"), output=OutputFiles("new/%j-%2a%%.out", "new/%j-%2a%%.out", "in"))
        file = rig.work / "new/demo-03%.out"
        await rig.run(replace(work, slot=3))
        await eventually(lambda: file.read_text() == "read\noops\nready\n")
        assert file.stat().st_uid == file.parent.stat().st_uid == USER.pw_uid
        async with rig.calls.open(ReadLogs(work.id, "main", offset=6, origin="end", follow=True)) as stream:
            assert [(await stream.receive(Chunk)).data for _ in range(2)] == [b"", b"ready\n"]
            rig.order_stop(work)
            assert b"ready" not in b"".join([chunk.data async for chunk in stream.items(Chunk)])
        assert await rig.logs(work, output="stderr") == b""
        assert not list(rig.path(work, "alloc/logs").iterdir())


@in_loop
async def test_a_reader_gets_only_the_tasks_own_part_of_a_file(folder):
    async with HostRig(folder) as rig:
        file, private = rig.work / "out", rig.work / "private"
        for each in (file, private):
            each.write_text("the user's own\n")
            os.chown(each, USER.pw_uid, USER.pw_gid)
        script = "echo try $STEPPE_RESTART_COUNT; echo oops >&2; exit 1"
        work = rig.job(script, output=OutputFiles("out", append=True), restart=retries(1))
        (tail,) = (await rig.run(replace(work, restart_count=2), "failed")).output
        assert (tail.stdout, tail.stderr) == (b"try 2\ntry 3\n", b"oops\noops\n")
        with file.open("a") as later:
            later.write("added later\n")
        assert file.read_text() == "the user's own\ntry 2\ntry 3\nadded later\n"
        await rig.kill_agent()
        await rig.start_agent()
        assert await rig.logs(work) == b"try 2\ntry 3\n"

        again = rig.job("seq 100", output=OutputFiles("out"))
        await rig.run(again, "complete")
        assert await rig.logs(again) == file.read_bytes() == "".join(f"{n + 1}\n" for n in range(100)).encode()
        with pytest.raises(Conflict, match="replaced or rewritten"):
            await rig.logs(work)
        file.unlink()
        with pytest.raises(NotFound, match="No such file"):
            await rig.logs(again)
        file.symlink_to(private)
        with pytest.raises(Conflict, match="replaced or rewritten"):
            await rig.logs(again)


@in_loop
async def test_a_task_of_another_user_opens_output_as_its_submitter(folder):
    async with HostRig(folder) as rig:
        (folder / "closed").mkdir(0o500)
        allowed, refused = (
            batch(task("id -u", output=OutputFiles(f"{folder}/{name}/out")), job={"unix_user": USER.pw_name})
            for name in ("work", "closed")
        )
        await rig.run(allowed, "complete")
        assert ((rig.work / "out").read_text(), (rig.work / "out").stat().st_uid) == (f"{os.getuid()}\n", USER.pw_uid)
        assert "Permission denied" in cause(await rig.run(refused, "failed"))


@in_loop
async def test_output_can_be_read_and_is_never_erased_whenever_the_agent_is_killed(folder):
    async with HostRig(folder, apart=True) as rig:
        script = "echo try $STEPPE_RESTART_COUNT; [ $STEPPE_RESTART_COUNT = 1 ]"
        for slot in range(4):
            work, file = rig.job(script, output=OutputFiles("out-%a"), restart=retries(1), slot=slot), f"out-{slot}"
            rig.order(work)
            await eventually((rig.work / file).exists)
            await rig.kill_agent()
            await rig.start_agent()
            await rig.until(work, "complete")
            assert await rig.logs(work) == (rig.work / file).read_bytes() == b"try 0\ntry 1\n"


@in_loop
async def test_a_child_that_was_forked_ahead_becomes_a_task_like_any_other(folder):
    async def spare():
        while not (children := rig.processes()):
            await rig.run(rig.job("true"), "complete")
            await asyncio.sleep(0.05)
        return children[-1]

    async with HostRig(folder) as rig:
        script = "echo $$ $(id -u) $(ls /proc/self/fd); setsid sleep 1000 & echo $!"
        for _ in range(20):  # a spare waits only for a second, which a slow machine may take to send it its task
            waiting, work = await spare(), rig.job(script)
            await rig.run(work, "complete")
            pid, uid, *descriptors, stray = map(int, rig.text(work).split())
            assert (uid, descriptors, alive(stray)) == (USER.pw_uid, [0, 1, 2, 3], False)
            if pid == waiting.pid:
                break
        else:
            pytest.fail("no spare was ever used")

        with contextlib.suppress(psutil.NoSuchProcess):
            (await spare()).kill()
        await eventually(lambda: not rig.processes())
        await rig.run(rig.job("true"), "complete")

        await spare()
        large = rig.job('echo "${#LARGE}"', env={"LARGE": "x" * 100_000})
        await rig.run(large, "complete")
        assert rig.text(large) == "100000\n"
        await eventually(lambda: not rig.processes())


@in_loop
async def test_usage_covers_every_process_and_restart_and_no_cached_file(folder):
    burn = "import time; held = b'x' * 30_000_000\nwhile time.process_time() < 0.1: pass"
    async with HostRig(folder) as rig:
        script = f'head -c 40000000 /dev/zero > local/file; {sys.executable} -S -c "{burn}"; exit 1'
        plain = batch(task(script, restart=retries(1)))
        for work in (plain, rig.job(script, config={"work_dir": ""}, user=getpass.getuser(), restart=retries(1))):
            usage = (await rig.run(work, "failed")).usage
            assert 28 <= usage.peak_memory_mb < 60 and usage.cpu_ns >= 0.2e9


@in_loop
async def test_a_node_without_root_or_cgroups_runs_its_own_users_tasks_and_says_what_it_lacks(folder, monkeypatch):
    monkeypatch.setattr(Cgroups, "__init__", partialmethod(Cgroups.__init__, folder / "no-proc"))
    monkeypatch.setattr(os, "geteuid", lambda: USER.pw_uid)
    async with HostRig(folder) as rig:
        driver = rig.hellos[-1].fingerprint.drivers["host"]
        assert driver.healthy and "cannot enforce limits on memory" in driver.description
        assert (await rig.run(rig.job("true"), "complete")).usage.peak_memory_mb > 0
        assert 'runs as root can run a task as "daemon"' in cause(await rig.run(rig.job(user="daemon"), "failed"))


@in_loop
async def test_a_task_waits_for_its_environment_while_the_server_is_away(folder):
    async with HostRig(folder) as rig:
        asked = asyncio.Event()

        async def never(call, stream):
            asked.set()
            await asyncio.Event().wait()

        await rig.stop()
        rig.answer, answer = never, rig.answer
        await rig.start()
        rig.order(work := rig.job('echo "$KEY"'))
        await asked.wait()
        await rig.stop()
        rig.answer = answer
        await rig.start()
        await rig.until(work, "complete")
        assert rig.text(work) == f"{SECRET}\n"
