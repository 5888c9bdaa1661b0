import json
import signal

import pytest

from tests.cli.shell import field, read_until, row
from tests.client.agent import eventually

CANARY = 'update {\n canary = 1\n min_healthy_time = "10ms"\n}'
HUGE = 10_000_000


def test_follow_shows_the_output_and_nothing_else(steppe, name):
    result = steppe("job", "run", "-follow", steppe.file(name, "seq 20000; echo careful >&2; printf end"))
    assert result.stdout == "".join(f"{number}\n" for number in range(1, 20001)) + "end"
    assert "careful\n" in result.stderr


@pytest.mark.parametrize(("script", "status", "cause"), [("exit 7", 7, "code 7"), ("kill -9 $$", 137, "signal 9")])
def test_follow_exits_with_the_result(steppe, name, script, status, cause):
    assert cause in steppe("run", "-follow", steppe.file(name, script), status=status).stderr


def test_follow_goes_through_a_reschedule(steppe, name):
    script = f"cd {steppe.folder}; if test -e tried; then echo second; else echo first; touch tried; exit 1; fi"
    file = steppe.file(name, script, group='reschedule {\n attempts = 1\n interval = "2h"\n delay = "1h"\n}')
    with steppe.start("run", "-follow", file) as process:
        hint = read_until(process.stderr, "steppe eval force").rpartition("`steppe ")[2].partition("`")[0]
        assert "Delayed" in steppe("job", "status", name).stdout
        steppe(*hint.split())
        assert process.stdout.read() == "first\nsecond\n"
        assert process.wait() == 0


def test_follow_labels_each_of_several_tasks(steppe, name):
    result = steppe("run", "-follow", steppe.file(name, "echo $NOMAD_ALLOC_INDEX", count=2))
    assert sorted(result.stdout.splitlines()) == ["main[0]/work | 0", "main[1]/work | 1"]


def test_follow_shows_only_this_run(steppe, name):
    steppe("run", "-follow", steppe.file(name, "echo one"))
    assert steppe("run", "-follow", steppe.file(name, "echo two")).stdout == "two\n"


def test_follow_fails_if_the_job_is_stopped(steppe, name):
    with steppe.start("run", "-follow", steppe.file(name, "echo up; exec sleep 600")) as process:
        read_until(process.stdout, "up")
        steppe("stop", name)
        assert "was stopped before it finished" in process.stderr.read()
        assert process.wait() == 1


def test_an_interrupt_leaves_the_job_running(steppe, name):
    with steppe.start("run", "-follow", steppe.file(name, "echo up; exec sleep 600")) as process:
        read_until(process.stdout, "up")
        process.send_signal(signal.SIGINT)
        assert "is still running" in process.stderr.read()
        assert process.wait() == 130
    assert eventually(lambda: steppe.running(name))


def test_dispatch(steppe, name):
    parameters = 'parameterized {\n meta_required = ["who"]\n}'
    script = "echo $(cat $NOMAD_TASK_DIR/in) $NOMAD_META_who"
    steppe("run", steppe.file(name, script, job=parameters, task='dispatch_payload {\n file = "in"\n}'))
    assert steppe("job", "dispatch", "-follow", "-meta", "who=you", name, "-", input="hello").stdout == "hello you\n"
    child = steppe.json("job", "dispatch", "-detach", "-meta=who=me", "-eval-priority=77", name[:-1])
    assert steppe.json("eval", "status", child["EvalID"])["Priority"] == 77
    assert child["DispatchedJobID"] in steppe("status", name).stdout
    assert "who" in steppe("job", "dispatch", name, status=1).stderr


def test_periodic(steppe, name):
    result = steppe("run", steppe.file(name, "true", job='periodic {\n crons = ["0 0 1 1 *"]\n}'))
    assert "Next launch: 20" in result.stdout
    assert steppe.json("job", "periodic", "force", name)["JobID"].startswith(f"{name}/periodic-")


PLACEMENTS = {
    "too big": ({"cpu": HUGE}, "1 node without enough free cpu"),
    "a constraint": ({"job": 'constraint {\n attribute = "${meta.rack}"\n value = "r9"\n}'}, "${meta.rack} = r9"),
    "another datacenter": ({"job": 'datacenters = ["moon"]'}, "is in the job's datacenters"),
}


@pytest.mark.parametrize(("settings", "reason"), PLACEMENTS.values(), ids=PLACEMENTS)
def test_a_failed_placement_is_explained(steppe, name, settings, reason):
    file = steppe.file(name, "true", **settings)
    assert reason in steppe("plan", file, status=1).stdout
    assert reason in steppe("run", file, status=2).stdout
    assert reason in steppe("job", "status", name).stdout


def test_plan_and_check_index(steppe, name):
    steppe.service(name)
    steppe("plan", "job.hcl")
    plan = steppe("plan", steppe.file(name, "exec sleep 600", kind="service", cpu=20), status=1).stdout
    assert 'CPU: "10" => "20"' in plan
    assert "index" in steppe("run", "-check-index=0", "job.hcl", status=1).stderr.lower()
    steppe(*plan.splitlines()[-1].split()[1:])


def test_a_failed_rollout_is_explained(steppe, name):
    file = steppe.file(name, "exit 9", kind="service", group='update {\n progress_deadline = "0s"\n}')
    assert 'task "work" exited with code 9' in steppe("run", file, status=1).stderr
    assert 'task "work" exited with code 9' in steppe("job", "status", name).stdout


def test_each_allocation_shows_its_own_version(steppe, name):
    old = steppe.service(name, cpu=11, group=CANARY)
    with steppe.start("run", steppe.file(name, "exec sleep 600", kind="service", cpu=22, group=CANARY)) as process:
        read_until(process.stdout, "steppe deployment promote")
        (new,) = {each["ID"] for each in steppe.running(name)} - {old}
        for command in (["job", "status", name], ["job", "allocs", name]):
            table = steppe(*command).stdout
            assert (row(table, old[:8])[3], row(table, new[:8])[3]) == ("0 (old)", "1")
            assert "/11 MHz" in row(table, old[:8])[6]
            assert "/22 MHz" in row(table, new[:8])[6]
        details = steppe("alloc", "status", old[:7]).stdout
        assert field(details, "Job Version") == "0 (old; the job is at version 1)"
        assert "/11 MHz" in field(details, "CPU")
        node = steppe("node", "status", "-self").stdout
        assert "/11 MHz" in row(node, old[:8])[6]
        steppe("job", "promote", name)
        assert process.wait() == 0


def test_steering_a_deployment(steppe, name):
    steppe.service(name, group=CANARY)
    steppe("run", "-detach", steppe.file(name, "exec sleep 601", kind="service", group=CANARY))
    latest = eventually(lambda: [each for each in steppe.json("job", "deployments", name) if each["JobVersion"] == 1])
    prefix = latest[0]["ID"][:8]
    for action, status in (("pause", "paused"), ("resume -detach", "running"), ("fail", "failed")):
        steppe("deployment", *action.split(), prefix)
        assert field(steppe("deployment", "status", prefix).stdout, "Status") == status
    assert row(steppe("deployment", "list").stdout, prefix)[1:4] == [name, "1", "failed"]
    steppe("deployment", "status", "-monitor", prefix, status=1)


def test_versions(steppe, name):
    steppe.service(name, cpu=11)
    source = (steppe.folder / "job.hcl").read_text()
    steppe("job", "tag", "apply", "-name=good", "-description=it works", name)
    steppe.service(name, cpu=22)
    assert row(steppe("job", "history", name).stdout, "0")[-1] == "good: it works"
    assert 'CPU: "11" => "22"' in steppe("job", "history", "-p", name).stdout
    assert steppe("job", "inspect", "-hcl", "-version=0", name).stdout == source

    steppe("job", "revert", name, "good")
    job = json.loads(steppe("job", "inspect", name).stdout)["Job"]
    assert (job["Version"], job["TaskGroups"][0]["Tasks"][0]["Resources"]["CPU"]) == (2, 11)
    steppe("job", "tag", "unset", "-name=good", name)
    assert 'has the tag "good"' in steppe("job", "revert", name, "good", status=1).stderr


def test_scale_stop_start_and_purge(steppe, name):
    steppe.service(name)
    steppe("job", "scale", name, "2")
    assert eventually(lambda: len(steppe.running(name)) == 2)
    assert [(each["PreviousCount"], each["Count"]) for each in steppe.json("job", "scaling-events", name)] == [(1, 2)]

    assert "add -yes" in steppe("stop", name[:-1], status=1).stderr
    assert len(steppe.running(name)) == 2
    steppe("stop", "-yes", name[:-1])
    assert steppe.running(name) == []
    steppe("job", "start", name)
    assert eventually(lambda: len(steppe.running(name)) == 2)
    steppe("stop", "-purge", name)
    assert f'no job "{name}"' in steppe("job", "status", name, status=1).stderr


def test_restart(steppe, name):
    steppe.service(name, count=2)
    before = {each["ID"] for each in steppe.running(name)}
    assert set(steppe.json("job", "restart", name)["Restarted"]) == before
    assert {each["ID"]: each["TaskStates"]["work"]["Restarts"] for each in steppe.running(name)} == dict.fromkeys(
        before, 1
    )
    steppe("job", "restart", "-reschedule", "-batch-size=100%", name)
    assert len({each["ID"] for each in steppe.running(name)} - before) == 2


def test_names_that_are_near_or_shared(steppe, name):
    for suffix in ("-a", "-b"):
        steppe("run", "-detach", steppe.file(name + suffix, "true"))
    assert f"{name}-b" in steppe("job", "status", name, status=1).stderr
    assert f'Did you mean "{name}-a"' in steppe("job", "status", f"x{name}-a", status=1).stderr
    assert steppe.complete(f"steppe job stop {name}") == [f"{name}-a", f"{name}-b"]


def test_progress_on_a_terminal_is_redrawn_and_keeps_names_as_text(steppe, name):
    file = steppe.file(f"{name}[red]", "exec sleep 600", kind="service")
    with steppe.on_terminal("run", file) as terminal:
        terminal.expect("successful")
        assert terminal.process.wait() == 0
    assert "Healthy" in terminal.screen
    assert f"{name}[red].main[0]" in terminal.screen
