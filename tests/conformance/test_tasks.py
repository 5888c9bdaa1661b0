"""What a task sees and does, and the tools for looking into it."""

import base64
import functools
import hashlib
import json
import os
import time
from pathlib import Path

from tests.conformance.harness import (
    FAILURE,
    HTTP_PORT,
    IDLE,
    NO_RESTART,
    batch,
    block,
    event_types,
    eventually,
    fetch,
    group,
    job,
    loop,
    port_of,
    process_alive,
    service,
    table_row,
    task,
    web_task,
)

PROMPTLY = block("wait", min="100ms", max="500ms")


def test_environment_and_interpolation(nomad, node, name):
    env = block(
        "env", ON_NODE="${node.unique.id}", KERNEL="${attr.kernel.name}", MIXED="${NOMAD_META_tier}-${NOMAD_TASK_NAME}"
    )
    main = task("env; echo FROM_ARGS=${node.datacenter}", env, block("meta", tier="task"), cpu=35, memory=48)
    nomad.submit(batch(name, block("meta", tier="job", owner="ops"), group(block("meta", tier="group"), main)))
    (alloc,) = nomad.await_allocs(name, ClientStatus="complete")

    output = nomad.await_log(alloc, "FROM_ARGS=")
    seen = dict(line.split("=", 1) for line in output.splitlines() if "=" in line)
    expected = {
        "NOMAD_ALLOC_ID": alloc["ID"],
        "NOMAD_SHORT_ALLOC_ID": alloc["ID"][:8],
        "NOMAD_ALLOC_NAME": f"{name}.app[0]",
        "NOMAD_ALLOC_INDEX": "0",
        "NOMAD_JOB_ID": name,
        "NOMAD_JOB_NAME": name,
        "NOMAD_GROUP_NAME": "app",
        "NOMAD_TASK_NAME": "main",
        "NOMAD_NAMESPACE": "default",
        "NOMAD_REGION": "global",
        "NOMAD_DC": node["Datacenter"],
        "NOMAD_CPU_LIMIT": "35",
        "NOMAD_MEMORY_LIMIT": "48",
        "NOMAD_META_tier": "task",
        "NOMAD_META_owner": "ops",
        "ON_NODE": node["ID"],
        "KERNEL": os.uname().sysname.lower(),
        "MIXED": "task-main",
        "FROM_ARGS": node["Datacenter"],
    }
    assert {key: seen.get(key) for key in expected} == expected
    assert all(Path(seen[key]).is_absolute() for key in ["NOMAD_ALLOC_DIR", "NOMAD_TASK_DIR", "NOMAD_SECRETS_DIR"])
    eventually(lambda: nomad.job(name)["Status"] == "dead" and nomad.summary(name)["Complete"] == 1)


def test_logs_stdout_stderr_tail_and_follow(nomad, name):
    script = f"seq 1 50; echo oops >&2; trap 'echo later' USR1; {loop('true')}"
    alloc = nomad.start(name, task(script))
    nomad.await_log(alloc, "ready")

    assert nomad.logs(alloc).split() == [*map(str, range(1, 51)), "ready"]
    eventually(lambda: nomad.logs(alloc, "main", "-stderr") == "oops\n")
    assert nomad.logs(alloc, "main", "-tail", "-n=3").split() == ["49", "50", "ready"]
    assert nomad.logs(alloc, "main", "-tail", "-c=6") == "ready\n"
    assert nomad.cli("alloc", "logs", "-job", name).stdout.endswith("ready\n")
    nomad.cli("alloc", "logs", alloc["ID"], "absent", code=1)

    followed = nomad.spawn("alloc", "logs", "-f", "-stdout", alloc["ID"], "main")
    eventually(lambda: followed().endswith("ready\n"))
    nomad.cli("alloc", "signal", "-s=SIGUSR1", alloc["ID"])
    eventually(lambda: followed().endswith("ready\nlater\n"))


def test_alloc_fs_lists_and_reads_files_but_not_secrets(nomad, name):
    script = (
        'printf 0123456789 > local/digits; echo shared > "$NOMAD_ALLOC_DIR/data/note";'
        ' echo hunter2 > "$NOMAD_SECRETS_DIR/password"'
    )
    alloc = nomad.finish(name, task(script))

    top = nomad.cli("alloc", "fs", alloc["ID"]).stdout
    assert table_row(top, "alloc/") and table_row(top, "main/")
    assert nomad.cli("alloc", "fs", alloc["ID"], "main/local/digits").stdout == "0123456789"
    assert nomad.cli("alloc", "fs", alloc["ID"], "alloc/data/note").stdout == "shared\n"
    assert table_row(nomad.cli("alloc", "fs", "-stat", alloc["ID"], "main/local/digits").stdout, "10", "B", "digits")

    (entry,) = nomad.get(f"/v1/client/fs/ls/{alloc['ID']}", path="main/local")
    assert (entry["Name"], entry["IsDir"], entry["Size"]) == ("digits", False, 10)
    assert (
        nomad.ok("GET", f"/v1/client/fs/readat/{alloc['ID']}", path="main/local/digits", offset=3, limit=4).text
        == "3456"
    )
    assert nomad.status("GET", f"/v1/client/fs/stat/{alloc['ID']}", path="main/local/absent") == 404
    nomad.cli("alloc", "fs", alloc["ID"], "main/local/absent", code=1)
    assert "hunter2" not in nomad.cli("alloc", "fs", alloc["ID"], "main/secrets/password", code=None).stdout


def test_exec_carries_environment_streams_and_exit_code(nomad, name):
    alloc = nomad.start(name, task(f"echo kept > local/state; echo ready; {IDLE}", block("env", COLOUR="teal")))
    nomad.await_log(alloc, "ready")
    command = ["alloc", "exec", "-t=false", "-task=main"]

    script = 'echo $COLOUR $NOMAD_ALLOC_ID; cat "$NOMAD_TASK_DIR/state"; echo warning >&2; exit 7'
    done = nomad.cli(*command, "-i=false", alloc["ID"], "/bin/sh", "-c", script, code=7)
    assert done.stdout == f"teal {alloc['ID']}\nkept\n"
    assert done.stderr == "warning\n"

    assert nomad.cli(*command, alloc["ID"], "/bin/sh", "-c", "tr a-z A-Z", stdin="quiet\n").stdout == "QUIET\n"
    assert nomad.alloc(alloc)["TaskStates"]["main"]["State"] == "running"


def test_interactive_exec_gets_a_terminal_of_the_right_size(nomad, name):
    alloc = nomad.start(name, task())
    script = (
        'test -t 0 && echo "name?"; read name; echo "hello $name"; until stty size | grep "33 101"; do sleep 0.1; done'
    )
    process, type_in, screen = nomad.terminal(
        "alloc", "exec", alloc["ID"], "/bin/sh", "-c", f"{script}; read bye; exit 4", rows=33, columns=101
    )

    eventually(lambda: "name?" in screen())
    type_in("steppe\r")
    eventually(lambda: "hello steppe" in screen() and "33 101" in screen())
    type_in("\r")
    assert process.wait(10) == 4


def test_signal_reaches_one_task_or_all_of_them(nomad, name):
    script = loop("trap 'echo got HUP' HUP; trap 'echo got USR2' USR2")
    alloc = nomad.start(name, task(script, name="one"), task(script, name="two"))
    for task_name in ("one", "two"):
        nomad.await_log(alloc, "ready", task_name)

    nomad.cli("alloc", "signal", "-s=SIGHUP", alloc["ID"], "one")
    nomad.await_log(alloc, "got HUP", "one")
    nomad.cli("alloc", "signal", "-s=SIGUSR2", alloc["ID"])
    nomad.await_log(alloc, "got USR2", "one")
    assert "got HUP" not in nomad.await_log(alloc, "got USR2", "two")


def test_restart_keeps_the_allocation_and_stop_replaces_it(nomad, name):
    alloc = nomad.start(name, task(f"echo $$ >> local/pids; echo up; {IDLE}"))
    nomad.await_log(alloc, "up")

    nomad.cli("alloc", "restart", alloc["ID"])
    nomad.await_log(alloc, "up", times=2)
    old, new = nomad.read(alloc, "main/local/pids").split()
    assert not process_alive(old) and process_alive(new)
    eventually(lambda: nomad.alloc(alloc)["TaskStates"]["main"]["Restarts"] == 1)

    nomad.cli("alloc", "stop", "-detach", alloc["ID"])
    stopped = nomad.await_status(alloc, "complete")
    assert not process_alive(new)
    (replacement,) = nomad.running(name)
    assert (stopped["DesiredStatus"], replacement["Name"]) == ("stop", alloc["Name"])
    assert nomad.alloc(replacement)["PreviousAllocation"] == alloc["ID"]


def test_stats_report_what_the_task_and_the_node_use(nomad, node, name):
    alloc = nomad.start(name, task(memory=48))

    def resident():
        usage = nomad.get(f"/v1/client/allocation/{alloc['ID']}/stats")["Tasks"]["main"]["ResourceUsage"]
        return usage["CpuStats"]["Percent"] >= 0 and (usage["MemoryStats"]["RSS"] or usage["MemoryStats"]["Usage"])

    assert eventually(resident) < 1 << 30
    assert "/48 MiB" in nomad.cli("alloc", "status", "-stats", alloc["ID"]).stdout

    host = nomad.get("/v1/client/stats", node_id=node["ID"])
    assert host["Memory"]["Total"] > host["Memory"]["Used"] > 0 and host["CPU"]
    detail = nomad.cli("node", "status", "-stats", "-verbose", node["ID"]).stdout
    assert table_row(detail, alloc["ID"], "running") and table_row(detail, "raw_exec", "true")


def test_restart_policy_retries_and_then_fails_the_allocation(nomad, name):
    policy = block("restart", attempts=2, delay="200ms", interval="1m", mode="fail")
    alloc = nomad.finish(name, policy, task("echo attempt; exit 3"), status="failed")

    state = alloc["TaskStates"]["main"]
    assert (state["State"], state["Failed"], state["Restarts"]) == ("dead", True, 2)
    assert [event["ExitCode"] for event in state["Events"] if event["Type"] == "Terminated"] == [3, 3, 3]
    assert event_types(alloc)[-1] == "Not Restarting"
    assert nomad.await_log(alloc, "attempt", times=3) == "attempt\n" * 3
    assert "Exit Code: 3" in nomad.cli("alloc", "status", alloc["ID"]).stdout


def test_kill_signal_comes_first_and_kill_timeout_bounds_the_wait(nomad, name):
    script = loop("echo $$ > local/pid; trap 'echo asked to stop' USR1")
    alloc = nomad.start(name, task(script, kill_signal="SIGUSR1", kill_timeout="2s"))
    nomad.await_log(alloc, "ready")
    pid = nomad.read(alloc, "main/local/pid").strip()

    started = time.monotonic()
    nomad.cli("job", "stop", "-detach", name)
    nomad.await_log(alloc, "asked to stop")
    eventually(lambda: not process_alive(pid), timeout=10)
    assert time.monotonic() - started >= 1.9
    assert nomad.await_status(alloc, "complete")["TaskStates"]["main"]["Failed"] is False


def test_lifecycle_runs_prestart_sidecar_main_and_poststop_in_order(nomad, name):
    def note(word):
        return f'echo {word} >> "$NOMAD_ALLOC_DIR/data/order"'

    sidecar_up = '"$NOMAD_ALLOC_DIR/data/sidecar"'
    alloc = nomad.finish(
        name,
        task(note("poststop"), block("lifecycle", hook="poststop"), name="cleanup"),
        task(f"until [ -s {sidecar_up} ]; do sleep 0.1; done; kill -0 $(cat {sidecar_up}) && {note('main')}"),
        task(f"echo $$ > {sidecar_up}; {IDLE}", block("lifecycle", hook="prestart", sidecar=True), name="proxy"),
        task(f"sleep 0.5; {note('prestart')}", block("lifecycle", hook="prestart"), name="init"),
    )
    assert nomad.read(alloc, "alloc/data/order").split() == ["prestart", "main", "poststop"]
    assert {(state["State"], state["Failed"]) for state in alloc["TaskStates"].values()} == {("dead", False)}
    assert not process_alive(nomad.read(alloc, "alloc/data/sidecar").strip())


def test_leader_takes_its_siblings_down_when_it_ends(nomad, name):
    pid = '"$NOMAD_ALLOC_DIR/data/pid"'
    alloc = nomad.finish(
        name,
        task(f"until [ -s {pid} ]; do sleep 0.1; done", leader=True),
        task(f"echo $$ > {pid}; {IDLE}", name="shipper"),
    )
    assert alloc["TaskStates"]["shipper"]["State"] == "dead"
    assert not process_alive(nomad.read(alloc, "alloc/data/pid").strip())


def test_each_allocation_gets_a_port_of_its_own(nomad, name):
    nomad.submit(job(name, group(HTTP_PORT, web_task("echo $NOMAD_ALLOC_ID $NOMAD_ADDR_http > local/who"), count=2)))
    allocs = [nomad.alloc(alloc) for alloc in nomad.running(name, 2)]

    assert len({port_of(alloc) for alloc in allocs}) == 2
    for alloc in allocs:
        (port,) = alloc["AllocatedResources"]["Shared"]["Ports"]
        address = f"{port['HostIP']}:{port['Value']}"
        assert eventually(functools.partial(fetch, port["Value"], "/who")).split() == [alloc["ID"], address]
        assert table_row(nomad.cli("alloc", "status", alloc["ID"]).stdout, "*http", address)


def test_template_feeds_the_environment_and_restarts_the_task_when_a_variable_changes(nomad, name):
    nomad.cli("var", "put", f"nomad/jobs/{name}", "password=first")
    data = 'PASSWORD={{ with nomadVar "nomad/jobs/JOB" }}{{ .password }}{{ end }}\nTASK={{ env "NOMAD_TASK_NAME" }}\n'
    template = block(
        "template", PROMPTLY, data=data.replace("JOB", name), destination="secrets/app.env", env=True, splay="0s"
    )
    alloc = nomad.start(name, task(f"echo $TASK has $PASSWORD; {IDLE}", template))
    nomad.await_log(alloc, "main has first")

    nomad.cli("var", "put", "-force", f"nomad/jobs/{name}", "password=second")
    assert nomad.await_log(alloc, "second") == "main has first\nmain has second\n"


def test_template_follows_a_service_and_signals_the_task(nomad, name):
    backend = job(f"{name}-backend", group(HTTP_PORT, service(name, port="http"), task(), count=2))
    data = '{{ range nomadService "NAME" }}server {{ .Port }}\n{{ end }}'.replace("NAME", name)
    template = block(
        "template",
        PROMPTLY,
        data=f"upstream\n{data}",
        destination="local/proxy.conf",
        change_mode="signal",
        change_signal="SIGHUP",
        splay="0s",
    )
    proxy = nomad.start(f"{name}-proxy", task(loop("trap 'echo reloaded' HUP"), template))
    nomad.await_log(proxy, "ready")
    assert nomad.read(proxy, "main/local/proxy.conf") == "upstream\n"

    nomad.submit(backend)
    expected = {"upstream"} | {f"server {port_of(nomad.alloc(alloc))}" for alloc in nomad.running(f"{name}-backend", 2)}
    eventually(lambda: set(nomad.read(proxy, "main/local/proxy.conf").splitlines()) == expected)
    assert nomad.await_log(proxy, "reloaded").count("ready") == 1


def test_artifact_is_downloaded_and_its_checksum_enforced(nomad, name, file_server):
    content = b"echo from the artifact\n"
    url = file_server("hello.sh", content)

    def fetching(digest):
        options = block("options", checksum=f"sha256:{digest.hexdigest()}")
        return task("sh local/bin/hello.sh", block("artifact", options, source=url, destination="local/bin"))

    good = nomad.finish(name, NO_RESTART, fetching(hashlib.sha256(content)))
    nomad.await_log(good, "from the artifact")

    bad = nomad.finish(f"{name}-tampered", NO_RESTART, fetching(hashlib.sha256(b"other")), status="failed")
    assert "Failed Artifact Download" in event_types(bad) and "Started" not in event_types(bad)


def test_dispatch_hands_payload_and_meta_to_the_task(nomad, name):
    worker = task(
        "cat local/input.json; echo; echo for $NOMAD_META_customer", block("dispatch_payload", file="input.json")
    )
    nomad.submit(batch(name, block("parameterized", payload="required", meta_required=["customer"]), group(worker)))
    payload = json.dumps({"items": [1, 2, 3]})

    nomad.cli("job", "dispatch", "-detach", "-meta=customer=acme", name, code=FAILURE)  # no payload
    nomad.cli("job", "dispatch", "-meta=customer=acme", name, "-", stdin=payload)
    (child,) = nomad.children(name)
    (alloc,) = nomad.await_allocs(child["ID"], ClientStatus="complete")
    assert nomad.await_log(alloc, "for acme") == f"{payload}\nfor acme\n"
    assert base64.b64decode(nomad.job(child["ID"])["Payload"]).decode() == payload
