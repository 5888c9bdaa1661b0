"""Changing a running service safely, and the services and checks that decide its health."""

import itertools

from tests.conformance.harness import (
    FAILURE,
    HTTP_PORT,
    IDLE,
    NO_RESCHEDULE,
    NO_RESTART,
    SECOND,
    block,
    consistently,
    eventually,
    fetch,
    group,
    ids,
    job,
    port_of,
    service,
    table_row,
    task,
    update,
    web_task,
)


def release(name, label, count, script=IDLE, cpu=20, memory=32, **strategy):
    main = task(f"echo release {label}; {script}", cpu=cpu, memory=memory)
    return job(name, group(NO_RESTART, NO_RESCHEDULE, update(**strategy), main, count=count))


def checks(nomad, alloc):
    return {check["Check"]: check for check in nomad.get(f"/v1/client/allocation/{alloc['ID']}/checks").values()}


def test_rolling_update_replaces_one_allocation_at_a_time(nomad, name):
    nomad.submit(release(name, "one", 3))
    nomad.await_deployment(name, 0, "successful")
    old = nomad.running(name, 3)

    nomad.deploy(release(name, "two", 3, max_parallel=1, min_healthy_time="1s"))
    new = nomad.running(name, 3, JobVersion=1)
    assert not ids(old) & ids(new)
    assert {alloc["Name"] for alloc in new} == {alloc["Name"] for alloc in old}
    for earlier, later in itertools.pairwise(new):
        assert later["CreateTime"] - earlier["CreateTime"] >= 0.9 * SECOND
    nomad.await_log(new[-1], "release two")

    deployment = nomad.cli_json("job", "deployments", "-latest", "-json", name)
    state = deployment["TaskGroups"]["app"]
    assert (deployment["Status"], deployment["JobVersion"]) == ("successful", 1)
    assert (state["DesiredTotal"], state["PlacedAllocs"], state["HealthyAllocs"], state["UnhealthyAllocs"]) == (
        3,
        3,
        3,
        0,
    )
    assert ids(nomad.get(f"/v1/deployment/allocations/{deployment['ID']}")) == ids(new)
    assert table_row(nomad.cli("deployment", "list").stdout, deployment["ID"][:8], name, "successful")
    assert nomad.job(name)["Stable"] is True


def test_in_place_update_keeps_the_process_and_refreshes_the_service(nomad, name):
    def spec(tag, priority):
        return job(name, group(update(), service(name, tags=[tag]), task(f"echo started; {IDLE}")), priority=priority)

    nomad.submit(spec("blue", 50))
    nomad.await_deployment(name, 0, "successful")
    (before,) = nomad.running(name)

    assert "1 in-place update" in nomad.cli("job", "plan", "-", stdin=spec("green", 60), code=0).stdout
    nomad.submit(spec("green", 60))
    nomad.await_deployment(name, 1, "successful")
    (after,) = nomad.allocs(name)
    assert (after["ID"], after["JobVersion"]) == (before["ID"], 1)
    assert nomad.logs(after) == "started\n"
    eventually(lambda: [entry["Tags"] for entry in nomad.get(f"/v1/service/{name}")] == [["green"]])


def test_canary_runs_beside_the_old_version_until_promoted(nomad, name):
    nomad.submit(release(name, "one", 2))
    nomad.await_deployment(name, 0, "successful")
    old = nomad.running(name, 2)

    nomad.submit(release(name, "two", 2, canary=1))
    (canary,) = nomad.running(name, JobVersion=1)
    eventually(lambda: nomad.alloc(canary)["DeploymentStatus"]["Healthy"])
    assert nomad.alloc(canary)["DeploymentStatus"]["Canary"] is True
    consistently(lambda: ids(nomad.allocs(name, DesiredStatus="run")) == ids([*old, canary]), 1)
    deployment = nomad.await_deployment(name, 1, "running")
    state = deployment["TaskGroups"]["app"]
    assert (state["DesiredCanaries"], state["PlacedCanaries"], state["Promoted"]) == (1, [canary["ID"]], False)

    nomad.cli("deployment", "promote", "-detach", deployment["ID"])
    assert nomad.await_deployment(name, 1, "successful")["TaskGroups"]["app"]["Promoted"] is True
    assert canary["ID"] in ids(nomad.running(name, 2, JobVersion=1))
    nomad.await_allocs(name, 2, JobVersion=0, ClientStatus="complete")
    nomad.cli("deployment", "promote", "-detach", deployment["ID"], code=FAILURE)


def test_auto_revert_returns_to_the_last_stable_version(nomad, name):
    strategy = {"auto_revert": True, "min_healthy_time": "1s", "progress_deadline": "0s"}
    nomad.submit(release(name, "good", 1, **strategy))
    nomad.await_deployment(name, 0, "successful")

    nomad.submit(release(name, "bad", 1, script="exit 1", **strategy))
    assert nomad.await_deployment(name, 1, "failed")["TaskGroups"]["app"]["UnhealthyAllocs"] == 1
    nomad.await_deployment(name, 2, "successful")

    nomad.await_log(nomad.running(name, JobVersion=2)[0], "release good")
    versions = nomad.get(f"/v1/job/{name}/versions")["Versions"]
    assert {entry["Version"]: entry["Stable"] for entry in versions} == {0: True, 1: False, 2: True}


def test_after_a_failed_deployment_each_allocation_reports_its_own_version(nomad, node, name):
    nomad.submit(release(name, "one", 3, cpu=30, memory=40))
    nomad.await_deployment(name, 0, "successful")

    never_healthy = block("check", name="listening", type="tcp", interval="1s", timeout="1s")
    strategy = update(max_parallel=1, healthy_deadline="2s", progress_deadline="0s")
    main = task(f"echo limit $NOMAD_MEMORY_LIMIT; {IDLE}", cpu=70, memory=90)
    nomad.deploy(
        job(name, group(HTTP_PORT, service(name, never_healthy, port="http"), strategy, main, count=3)), code=1
    )
    nomad.await_deployment(name, 1, "failed")

    old, (new,) = nomad.running(name, 2, JobVersion=0), nomad.running(name, 1, JobVersion=1)
    consistently(lambda: ids(nomad.allocs(name, DesiredStatus="run")) == ids([*old, new]), 1)
    assert nomad.job(name)["Version"] == 1
    assert nomad.logs(new) == "limit 90\n"

    on_node = {alloc["ID"]: alloc for alloc in nomad.get(f"/v1/node/{node['ID']}/allocations")}
    listed = {alloc["ID"]: alloc for alloc in nomad.get("/v1/allocations", resources="true")}
    for alloc, version, cpu, memory in [(old[0], 0, 30, 40), (old[1], 0, 30, 40), (new, 1, 70, 90)]:
        full = nomad.alloc(alloc)
        assert full["Job"]["Version"] == version
        assert full["Job"]["TaskGroups"][0]["Tasks"][0]["Resources"]["MemoryMB"] == memory
        for view in (full, on_node[alloc["ID"]], listed[alloc["ID"]]):
            granted = view["AllocatedResources"]["Tasks"]["main"]
            assert (granted["Cpu"]["CpuShares"], granted["Memory"]["MemoryMB"]) == (cpu, memory)
        shown = nomad.cli("alloc", "status", alloc["ID"]).stdout
        assert f"{cpu} MHz" in shown and f"{memory} MiB" in shown


def test_services_are_registered_while_their_allocation_runs(nomad, node, name):
    web = service(name, port="http", tags=["web", "${NOMAD_GROUP_NAME}"])
    alloc = nomad.alloc(nomad.start(name, HTTP_PORT, web, web_task("echo hello > local/index.html")))

    (entry,) = eventually(lambda: nomad.get(f"/v1/service/{name}"))
    assert (entry["ServiceName"], entry["JobID"], entry["AllocID"], entry["NodeID"]) == (
        name,
        name,
        alloc["ID"],
        node["ID"],
    )
    assert (entry["Port"], sorted(entry["Tags"])) == (port_of(alloc), ["app", "web"])
    assert eventually(lambda: fetch(entry["Port"])) == "hello\n"
    assert table_row(nomad.cli("service", "list").stdout, name)
    assert table_row(nomad.cli("service", "info", name).stdout, name, f"{entry['Address']}:{entry['Port']}")

    nomad.cli("job", "stop", "-detach", name)
    eventually(lambda: nomad.get(f"/v1/service/{name}") == [])


def test_deployment_waits_for_http_and_tcp_checks(nomad, name):
    timing = {"interval": "1s", "timeout": "1s"}
    web = service(
        name,
        block("check", name="listening", type="tcp", **timing),
        block("check", name="healthy", type="http", path="/health", **timing),
        port="http",
    )
    alloc = nomad.start(name, HTTP_PORT, update(), web, web_task())

    eventually(lambda: checks(nomad, alloc)["listening"]["Status"] == "success")
    eventually(lambda: checks(nomad, alloc)["healthy"]["StatusCode"] == 404)
    assert checks(nomad, alloc)["healthy"]["Status"] == "failure"
    assert nomad.await_deployment(name, 0, "running")["TaskGroups"]["app"]["HealthyAllocs"] == 0

    nomad.cli(
        "alloc", "exec", "-i=false", "-t=false", alloc["ID"], "/bin/sh", "-c", 'echo ok > "$NOMAD_TASK_DIR/health"'
    )
    nomad.await_deployment(name, 0, "successful")
    assert {check["Status"] for check in checks(nomad, alloc).values()} == {"success"}
    assert table_row(nomad.cli("alloc", "checks", alloc["ID"]).stdout, "Status", "success")
