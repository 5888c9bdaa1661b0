"""Submitting, reading, changing and removing jobs, and the conventions that every list shares."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

from tests.conformance.harness import (
    FAILURE,
    IDLE,
    SECOND,
    UNKNOWN_ID,
    api_job,
    batch,
    block,
    consistently,
    eventually,
    group,
    ids,
    job,
    table_row,
    task,
    update,
)


def versioned(name, release, count=1):
    return job(
        name, group(update(), task(f"echo release $RELEASE; {IDLE}", block("env", RELEASE=release)), count=count)
    )


def test_run_follows_the_deployment_and_status_shows_the_result(nomad, name):
    nomad.deploy(job(name, group(update(max_parallel=2), task(), count=2)))

    allocs = nomad.allocs(name, ClientStatus="running")
    assert {alloc["Name"] for alloc in allocs} == {f"{name}.app[0]", f"{name}.app[1]"}
    assert nomad.summary(name)["Running"] == 2
    assert table_row(nomad.cli("job", "status").stdout, name, "service", 50, "running")
    detail = nomad.cli("job", "status", "-evals", name).stdout
    assert table_row(detail, "Status", "successful")
    for alloc in allocs:
        assert table_row(detail, alloc["ID"][:8], "app", "run", "running")
    assert table_row(nomad.cli("job", "allocs", name).stdout, allocs[0]["ID"][:8], "running")
    assert table_row(nomad.cli("alloc", "status", "-verbose", allocs[0]["ID"]).stdout, "Client", "Status", "running")


def test_inspect_shows_defaults_and_its_output_can_be_run_again(nomad, name):
    nomad.register(api_job(name, count=0))

    inspected = nomad.cli_json("job", "inspect", name)
    spec = inspected["Job"]
    assert (spec["Type"], spec["Priority"], spec["Version"], spec["Stop"]) == ("service", 50, 0, False)
    assert (spec["Namespace"], spec["Region"], spec["NodePool"]) == ("default", "global", "default")
    assert spec["Datacenters"] == ["*"]
    app = spec["TaskGroups"][0]
    assert (app["RestartPolicy"]["Attempts"], app["RestartPolicy"]["Delay"]) == (2, 15 * SECOND)
    assert (app["ReschedulePolicy"]["Unlimited"], app["ReschedulePolicy"]["Delay"]) == (True, 30 * SECOND)
    assert app["Tasks"][0]["KillTimeout"] == 5 * SECOND
    assert app["Tasks"][0]["Config"] == {"command": "/bin/sh", "args": ["-c", IDLE]}

    nomad.submit(json.dumps(inspected), "-json")
    assert nomad.job(name)["Version"] == 0


def test_plan_reports_changes_by_exit_code_and_changes_nothing(nomad, name):
    nomad.cli("job", "plan", "-", stdin=versioned(name, "one"), code=1)
    assert nomad.status("GET", f"/v1/job/{name}") == 404

    nomad.submit(versioned(name, "one"))
    before = nomad.running(name)
    nomad.await_deployment(name, 0, "successful")
    nomad.cli("job", "plan", "-", stdin=versioned(name, "one"), code=0)

    diff = nomad.cli("job", "plan", "-", stdin=versioned(name, "two"), code=1).stdout
    assert re.search(r'Env\[RELEASE\]:\s+"one" => "two"', diff) and "1 create/destroy update" in diff
    diff = nomad.cli("job", "plan", "-", stdin=versioned(name, "one", count=3), code=1).stdout
    assert re.search(r'Count:\s+"1" => "3"', diff) and "2 create" in diff
    assert nomad.job(name)["Version"] == 0
    assert ids(nomad.allocs(name)) == ids(before)

    nomad.cli("job", "plan", "-", stdin=job(name, group(task(), task())), code=255)


def test_check_index_refuses_to_overwrite_a_colleagues_change(nomad, name):
    nomad.submit(versioned(name, "one", count=0), "-check-index=0")
    nomad.submit(versioned(name, "again", count=0), "-check-index=0", code=FAILURE)

    plan = nomad.cli("job", "plan", "-", stdin=versioned(name, "mine", count=0), code=None).stdout
    index = int(re.search(r"-check-index (\d+)", plan)[1])
    assert index == nomad.job(name)["JobModifyIndex"]

    nomad.submit(versioned(name, "theirs", count=0), f"-check-index={index}")
    nomad.submit(versioned(name, "mine", count=0), f"-check-index={index}", code=FAILURE)
    assert nomad.job(name)["TaskGroups"][0]["Tasks"][0]["Env"] == {"RELEASE": "theirs"}


def test_validate_and_run_refuse_the_same_mistakes(nomad, name):
    nomad.cli("job", "validate", "-", stdin=job(name, group(task())))
    mistakes = [
        job(name),
        job(name, group(task()), type="cron"),
        job(name, group(task()), priority=100_000),
        job(name, group(task(), count=-1)),
        job(name, group(task(name="a", leader=True), task(name="b", leader=True))),
        job(name, block("periodic", crons=["@daily"]), group(task())),
        batch(name, block("periodic", crons=["not a schedule"]), group(task())),
    ]
    for spec in mistakes:
        nomad.cli("job", "validate", "-", stdin=spec, code=1)
        nomad.submit(spec, code=1)
    assert nomad.status("GET", f"/v1/job/{name}") == 404


def test_stop_start_and_purge(nomad, name):
    nomad.submit(versioned(name, "one"))
    (first,) = nomad.running(name)
    nomad.await_deployment(name, 0, "successful")

    nomad.cli("job", "stop", "-detach", name)
    assert nomad.await_status(first, "complete")["DesiredStatus"] == "stop"
    eventually(lambda: nomad.job(name)["Status"] == "dead")
    assert nomad.job(name)["Stop"] is True
    assert table_row(nomad.cli("job", "status").stdout, name, "dead", "(stopped)")
    assert nomad.logs(first) == "release one\n"

    nomad.cli("job", "start", "-detach", name)
    (second,) = nomad.running(name)
    assert second["ID"] != first["ID"]
    assert nomad.job(name)["Stop"] is False

    nomad.cli("job", "stop", "-purge", "-detach", name)
    assert nomad.status("GET", f"/v1/job/{name}") == 404
    nomad.cli("job", "status", name, code=1)


def test_history_and_revert(nomad, name):
    for version, release in enumerate(["one", "two"]):
        nomad.submit(versioned(name, release))
        nomad.await_deployment(name, version, "successful")

    history = nomad.cli_json("job", "history", "-json", name)
    assert [entry["Version"] for entry in history] == [1, 0]
    assert re.search(r'Env\[RELEASE\]:\s+"one" => "two"', nomad.cli("job", "history", "-p", name).stdout)

    nomad.cli("job", "revert", "-detach", name, 7, code=FAILURE)
    nomad.cli("job", "revert", "-detach", name, 0)
    assert nomad.job(name)["Version"] == 2
    nomad.await_log(nomad.running(name, JobVersion=2)[0], "release one")


def test_scale_up_and_down_leaves_the_other_allocations_alone(nomad, name):
    nomad.submit(versioned(name, "one"))
    (original,) = nomad.running(name)
    nomad.await_deployment(name, 0, "successful")

    nomad.cli("job", "scale", "-detach", name, "app", 3)
    assert original["ID"] in ids(nomad.running(name, 3))
    nomad.await_deployment(name, 1, "successful")
    status = nomad.get(f"/v1/job/{name}/scale")["TaskGroups"]["app"]
    assert (status["Desired"], status["Running"]) == (3, 3)
    assert (status["Events"][0]["PreviousCount"], status["Events"][0]["Count"]) == (1, 3)

    nomad.cli("job", "scale", "-detach", name, "app", 1)
    assert ids(nomad.running(name)) == {original["ID"]}
    assert nomad.job(name)["TaskGroups"][0]["Count"] == 1


def test_version_tags(nomad, name):
    nomad.submit(versioned(name, "one", count=0))
    nomad.cli("job", "tag", "apply", "-name=golden", "-description=known good", "-version=0", name)
    nomad.submit(versioned(name, "two", count=0))

    def tags():
        versions = nomad.get(f"/v1/job/{name}/versions")["Versions"]
        return {entry["Version"]: entry["VersionTag"]["Name"] for entry in versions if entry.get("VersionTag")}

    assert tags() == {0: "golden"}
    assert "known good" in nomad.cli("job", "history", name).stdout
    nomad.cli("job", "tag", "apply", "-name=golden", "-version=1", name, code=FAILURE)

    nomad.cli("job", "revert", "-detach", name, "golden")
    assert nomad.job(name)["TaskGroups"][0]["Tasks"][0]["Env"] == {"RELEASE": "one"}
    nomad.cli("job", "tag", "unset", "-name=golden", name)
    assert tags() == {}


def test_resubmitting_an_unchanged_job_disturbs_nothing(nomad, name):
    nomad.submit(versioned(name, "one"))
    nomad.await_deployment(name, 0, "successful")
    before = ids(nomad.running(name))

    nomad.deploy(versioned(name, "one"))
    assert nomad.job(name)["Version"] == 0
    assert len(nomad.get(f"/v1/job/{name}/deployments")) == 1
    consistently(lambda: ids(nomad.allocs(name)) == ids(nomad.allocs(name, ClientStatus="running")) == before, 0.5)


def test_namespaces_keep_jobs_of_the_same_name_apart(nomad, name):
    nomad.submit(job(name, group(task()), namespace=name), code=FAILURE)
    nomad.cli("namespace", "apply", "-description=team", name)
    assert {"default", name} <= {entry["Name"] for entry in nomad.cli_json("namespace", "list", "-json")}
    assert table_row(nomad.cli("namespace", "status", name).stdout, "Description", "team")

    team = nomad.using(namespace=name)
    for user in (nomad, team):
        user.submit(job(name, group(task(f"echo in $NOMAD_NAMESPACE; {IDLE}"))))
    team.await_log(team.running(name)[0], f"in {name}")
    (default_alloc,) = nomad.running(name)
    assert [entry["Namespace"] for entry in team.get("/v1/jobs", prefix=name)] == [name]
    assert {entry["Namespace"] for entry in nomad.get("/v1/jobs", prefix=name, namespace="*")} == {"default", name}

    nomad.cli("namespace", "delete", name, code=FAILURE)
    team.cli("job", "stop", "-purge", "-detach", name)
    eventually(lambda: nomad.cli("namespace", "delete", name))
    assert nomad.status("GET", f"/v1/namespace/{name}") == 404
    assert nomad.alloc(default_alloc)["ClientStatus"] == "running"


def test_prefixes_find_jobs_allocations_and_evaluations(nomad, name):
    alloc = nomad.start(f"{name}-api", task())
    nomad.register(api_job(f"{name}-worker", count=0))

    def search(prefix, context):
        return nomad.put("/v1/search", {"Prefix": prefix, "Context": context})

    found = search(name, "jobs")
    assert found["Matches"]["jobs"] == [f"{name}-api", f"{name}-worker"]
    assert found["Truncations"]["jobs"] is False
    assert search(alloc["ID"][:8], "all")["Matches"]["allocs"] == [alloc["ID"]]
    assert not search(f"{name}-none", "jobs")["Matches"].get("jobs")

    assert table_row(nomad.cli("job", "status", f"{name}-w").stdout, "ID", f"{name}-worker")
    nomad.cli("job", "stop", "-detach", name, code=1)  # ambiguous
    assert table_row(nomad.cli("alloc", "status", alloc["ID"][:7]).stdout, "ID", alloc["ID"])
    assert table_row(nomad.cli("status", alloc["ID"][:8]).stdout, "ID", alloc["ID"])
    assert table_row(nomad.cli("status", alloc["EvalID"][:8]).stdout, "Job", "ID", f"{name}-api")


def test_blocking_query_waits_for_a_change(nomad, name):
    template = api_job(name, Type="batch", ParameterizedJob={})  # nothing changes it but us
    nomad.register(template)
    path = f"/v1/job/{name}"
    index = int(nomad.ok("GET", path).headers["X-Nomad-Index"])
    assert index > 0

    started = time.monotonic()
    unchanged = nomad.ok("GET", path, index=index, wait="700ms")
    assert 0.6 < time.monotonic() - started < 5
    assert unchanged.json()["Version"] == 0

    with ThreadPoolExecutor() as pool:
        watch = pool.submit(nomad.ok, "GET", path, index=index, wait="20s")
        consistently(lambda: not watch.done(), 0.5)
        nomad.register(template | {"Meta": {"owner": "ops"}})
        changed = watch.result(timeout=5)
    assert int(changed.headers["X-Nomad-Index"]) > index
    assert changed.json()["Meta"] == {"owner": "ops"}

    started = time.monotonic()
    nomad.ok("GET", path, index=index, wait="20s")  # a stale index does not wait
    assert time.monotonic() - started < 5


def test_lists_can_be_paged_and_filtered(nomad, name):
    for number in range(5):
        nomad.register(
            api_job(f"{name}-{number}", count=0, Type="batch" if number % 2 else "service", Priority=number + 1)
        )

    pages, token = [], ""
    while token is not None and len(pages) < 6:
        response = nomad.ok("GET", "/v1/jobs", prefix=name, per_page=2, next_token=token)
        pages.append([entry["ID"][-1] for entry in response.json()])
        token = response.headers.get("X-Nomad-NextToken") or None
    assert pages == [["0", "1"], ["2", "3"], ["4"]]

    def matching(expression):
        return "".join(
            entry["ID"][-1] for entry in nomad.get("/v1/jobs", filter=f'ID contains "{name}" and {expression}')
        )

    assert matching('Type == "batch"') == "13"
    assert matching('Type != "batch" and not Priority == 1') == "24"
    assert matching('(Priority == 1 or ID matches "-[34]$")') == "034"
    assert matching('Type == "system"') == ""
    assert nomad.status("GET", "/v1/jobs", filter="Type ==") == 400


def test_parse_turns_hcl_into_a_job_that_can_be_registered(nomad, name):
    source = """
    variable "replicas" {
      type    = number
      default = 1
    }
    locals {
      greeting = upper("hello")
    }
    job "NAME" {
      meta {
        greeting = "${local.greeting}, ${var.replicas}"
      }
      group "app" {
        count = var.replicas
        task "main" {
          driver       = "raw_exec"
          kill_timeout = "1m30s"
          config {
            command = "/bin/sh"
            args    = ["-c", "echo ${NOMAD_META_greeting}; exec sleep 600"]
          }
          resources {
            cpu    = 20
            memory = 32
          }
        }
      }
    }
    """.replace("NAME", name)
    parsed = nomad.put("/v1/jobs/parse", {"JobHCL": source, "Variables": "replicas = 2", "Canonicalize": True})
    assert (parsed["ID"], parsed["Type"], parsed["TaskGroups"][0]["Count"]) == (name, "service", 2)
    assert parsed["TaskGroups"][0]["Tasks"][0]["KillTimeout"] == 90 * SECOND
    assert nomad.status("GET", f"/v1/job/{name}") == 404

    nomad.register(parsed)
    nomad.await_log(nomad.running(name, 2)[0], "HELLO, 2")
    assert nomad.status("PUT", "/v1/jobs/parse", {"JobHCL": 'job "broken" {'}) == 400


def test_missing_things_are_404_and_malformed_requests_are_400(nomad, name):
    for path in [f"job/{name}", f"job/{name}/summary", f"job/{name}/versions", f"namespace/{name}", f"var/{name}"]:
        assert nomad.status("GET", f"/v1/{path}") == 404, path
    for kind in ["allocation", "evaluation", "deployment", "node"]:
        assert nomad.status("GET", f"/v1/{kind}/{UNKNOWN_ID}") == 404, kind
    assert nomad.get("/v1/jobs", prefix=name) == []

    assert nomad.request("PUT", "/v1/jobs", content=b"{not json").status_code == 400
    assert nomad.status("PUT", "/v1/jobs", {}) == 400
    assert nomad.status("PUT", "/v1/jobs", {"Job": api_job(name, Priority="high")}) == 400
    assert nomad.status("PUT", f"/v1/job/{name}-other", {"Job": api_job(name)}) == 400
    assert nomad.status("GET", "/v1/jobs", index=1, wait="soon") == 400
    assert nomad.status("DELETE", "/v1/jobs") == 405
    assert nomad.get("/v1/jobs", prefix=name) == []
