"""The controls an operator reaches for during an incident, and the ways of watching a cluster."""

import base64
import hashlib
import time

from tests.conformance.harness import (
    FAILURE,
    api_job,
    batch,
    block,
    consistently,
    eventually,
    group,
    ids,
    job,
    service,
    table_row,
    task,
)


def scheduler_config(nomad):
    return nomad.cli_json("operator", "scheduler", "get-config", "-json")["SchedulerConfig"]


def test_scheduler_config_changes_only_what_was_asked(nomad, scheduler):
    before = scheduler_config(nomad)
    assert (before["SchedulerAlgorithm"], before["PauseEvalBroker"]) == ("binpack", False)

    scheduler("-scheduler-algorithm=spread", "-preempt-batch-scheduler=true")
    after = scheduler_config(nomad)
    assert after["SchedulerAlgorithm"] == "spread"
    assert after["PreemptionConfig"] == before["PreemptionConfig"] | {"BatchSchedulerEnabled": True}
    assert table_row(nomad.cli("operator", "scheduler", "get-config").stdout, "Algorithm", "spread")

    scheduler(f"-check-index={before['ModifyIndex']}", "-scheduler-algorithm=binpack", code=FAILURE)
    scheduler("-scheduler-algorithm=dartboard", code=FAILURE)
    assert scheduler_config(nomad)["SchedulerAlgorithm"] == "spread"
    scheduler(f"-check-index={after['ModifyIndex']}", "-scheduler-algorithm=binpack")


def test_paused_broker_holds_new_work_and_leaves_running_work_alone(nomad, scheduler, name):
    bystander = nomad.start(f"{name}-running", task())
    scheduler("-pause-eval-broker=true")

    nomad.submit(job(name, group(task())))
    (waiting,) = nomad.cli_json("eval", "list", "-json", f"-job={name}", "-status=pending")
    assert (waiting["TriggeredBy"], waiting["Type"], waiting["Priority"]) == ("job-register", "service", 50)
    consistently(lambda: not nomad.allocs(name))
    assert table_row(nomad.cli("eval", "status", waiting["ID"][:8]).stdout, "Status", "pending")
    assert nomad.alloc(bystander)["ClientStatus"] == "running"

    scheduler("-pause-eval-broker=false")
    (alloc,) = nomad.running(name)
    nomad.await_eval(waiting["ID"])
    assert ids(nomad.get(f"/v1/evaluation/{waiting['ID']}/allocations")) == {alloc["ID"]}


def test_eval_delete_by_id_needs_a_paused_broker(nomad, scheduler, name):
    finished = nomad.register(api_job(f"{name}-earlier", count=0))["EvalID"]
    nomad.await_eval(finished)
    nomad.cli("eval", "delete", finished, code=1)
    assert nomad.status("DELETE", "/v1/evaluations", {"EvalIDs": [finished]}) >= 400
    nomad.await_eval(finished)

    scheduler("-pause-eval-broker=true")
    doomed = nomad.register(api_job(name))["EvalID"]
    nomad.cli("eval", "delete", doomed)
    assert nomad.status("GET", f"/v1/evaluation/{doomed}") == 404

    scheduler("-pause-eval-broker=false")
    consistently(lambda: not nomad.allocs(name), 1)
    nomad.cli("job", "eval", "-detach", name)
    nomad.running(name)


def test_eval_delete_by_filter_clears_one_jobs_backlog(nomad, scheduler, name):
    scheduler("-pause-eval-broker=true")
    noisy = f"{name}-noisy"
    nomad.register(api_job(noisy))
    for _ in range(29):
        nomad.put(f"/v1/job/{noisy}/evaluate", {"JobID": noisy})
    kept = nomad.register(api_job(name))["EvalID"]

    backlog = f'JobID == "{noisy}" and Status == "pending"'
    assert nomad.get("/v1/evaluations/count", filter=backlog)["Count"] == 30
    assert len(nomad.cli_json("eval", "list", "-json", "-per-page=10", f"-filter={backlog}")) == 10
    assert "30" in nomad.cli("eval", "delete", "-yes", f"-filter={backlog}").stdout
    assert nomad.evals(noisy) == [] and ids(nomad.evals(name)) == {kept}

    scheduler("-pause-eval-broker=false")
    nomad.running(name)
    assert nomad.allocs(noisy) == []


def test_eval_priority_overrides_the_jobs_own_for_one_evaluation(nomad, name):
    nomad.submit(job(name, group(task(), count=0), priority=30), "-eval-priority=90")
    nomad.cli("job", "stop", "-detach", "-eval-priority=80", name)

    priorities = {evaluation["TriggeredBy"]: evaluation["Priority"] for evaluation in nomad.evals(name)}
    assert (priorities["job-register"], priorities["job-deregister"]) == (90, 80)
    assert nomad.job(name)["Priority"] == 30
    nomad.submit(job(name, group(task())), "-eval-priority=100000", code=FAILURE)


def test_shutdown_delay_is_honoured_unless_waived(nomad, name):
    patient = nomad.start(name, service(name), task(), shutdown_delay="3s")
    hurried = nomad.start(f"{name}-now", service(f"{name}-now"), task(shutdown_delay="25s"), shutdown_delay="25s")
    eventually(lambda: nomad.get(f"/v1/service/{name}"))

    started = time.monotonic()
    nomad.cli("job", "stop", "-detach", name)
    nomad.cli("job", "stop", "-detach", "-no-shutdown-delay", f"{name}-now")
    eventually(lambda: nomad.get(f"/v1/service/{name}") == [])
    assert nomad.alloc(patient)["ClientStatus"] == "running"  # out of discovery first, still serving
    nomad.await_status(patient, "complete")
    assert time.monotonic() - started >= 2.9
    nomad.await_status(hurried, "complete")
    assert time.monotonic() - started < 15


def test_scheduler_workers_can_be_listed_and_resized(nomad, name):
    path = "/v1/agent/schedulers/config"
    before = nomad.get(path)
    assert before["num_schedulers"] >= 1 and {"service", "batch", "system"} <= set(before["enabled_schedulers"])
    try:
        assert nomad.put(path, before | {"num_schedulers": 1})["num_schedulers"] == 1
        (worker,) = eventually(lambda: len(found := nomad.get("/v1/agent/schedulers")["schedulers"]) == 1 and found)
        assert worker["id"] and worker["status"] and "service" in worker["enabled_schedulers"]
        assert nomad.status("PUT", path, before | {"num_schedulers": -1}) == 400
    finally:
        nomad.put(path, before)
    assert nomad.get(path)["num_schedulers"] == before["num_schedulers"]
    nomad.start(name, task())


def test_system_gc_removes_finished_work_and_keeps_live_work(nomad, name):
    live = nomad.start(f"{name}-live", task())
    done = nomad.finish(name, task("true"))
    eventually(lambda: nomad.job(name)["Status"] == "dead")

    eventually(lambda: nomad.cli("system", "gc") and nomad.status("GET", f"/v1/job/{name}") == 404)
    assert nomad.status("GET", f"/v1/allocation/{done['ID']}") == 404
    assert nomad.status("GET", f"/v1/evaluation/{done['EvalID']}") == 404
    assert nomad.alloc(live)["ClientStatus"] == "running"
    nomad.cli("system", "reconcile", "summaries")
    assert nomad.summary(f"{name}-live")["Running"] == 1


def test_event_stream_filters_by_topic_and_resumes_from_an_index(nomad, name):
    stream = nomad.events(f"Job:{name}", f"Allocation:{name}")
    nomad.register(api_job(f"{name}-other"))
    nomad.submit(batch(name, group(task("true"))))

    registered = stream.until(lambda event: event["Type"] == "JobRegistered")
    assert (registered["Topic"], registered["Key"], registered["Namespace"]) == ("Job", name, "default")
    assert registered["Payload"]["Job"]["TaskGroups"][0]["Name"] == "app"
    ended = stream.until(
        lambda e: e["Topic"] == "Allocation" and e["Payload"]["Allocation"]["ClientStatus"] == "complete"
    )
    assert ended["Key"] == nomad.allocs(name)[0]["ID"]
    assert {(event["Topic"], event["Key"]) for event in stream.seen} == {("Job", name), ("Allocation", ended["Key"])}
    indexes = [event["Index"] for event in stream.seen]
    assert indexes == sorted(indexes)

    resumed = nomad.events(f"Job:{name}", f"Allocation:{name}", index=registered["Index"] + 1)
    resumed.until(lambda event: event["Index"] == ended["Index"])
    assert all(event["Index"] >= registered["Index"] for event in resumed.seen)


def test_cluster_describes_itself_and_exports_metrics(nomad, node):
    (member,) = nomad.cli_json("server", "members", "-json")
    assert (member["Status"], member["Tags"]["region"]) == ("alive", "global")
    assert table_row(nomad.cli("server", "members").stdout, member["Name"], "alive", "true")
    assert nomad.get("/v1/status/peers") == [nomad.get("/v1/status/leader")]
    assert table_row(nomad.cli("operator", "raft", "list-peers").stdout, "leader", "true")
    assert nomad.get("/v1/regions") == ["global"]
    assert nomad.get("/v1/agent/health")["server"]["ok"] is True
    assert nomad.cli("agent-info").stdout.strip()

    def gauges():
        return {gauge["Name"]: gauge["Value"] for gauge in nomad.get("/v1/metrics")["Gauges"]}

    watched = {"nomad.nomad.broker.total_ready", "nomad.nomad.blocked_evals.total_blocked"}
    eventually(lambda: watched <= set(gauges()))
    eventually(lambda: "nomad_nomad_broker_total_ready" in nomad.ok("GET", "/v1/metrics", format="prometheus").text)
    assert {"Gauges", "Counters", "Samples", "Timestamp"} <= set(nomad.cli_json("operator", "metrics", "-json"))


def test_snapshot_save_writes_a_file_that_matches_its_digest(nomad, name, tmp_path):
    nomad.register(api_job(name, count=0))
    nomad.cli("operator", "snapshot", "save", tmp_path / "backup.snap")
    assert (tmp_path / "backup.snap").stat().st_size > 0

    response = nomad.ok("GET", "/v1/operator/snapshot", headers={"Accept-Encoding": "identity"})
    assert (
        response.headers["Digest"] == "sha-256=" + base64.b64encode(hashlib.sha256(response.content).digest()).decode()
    )


def test_reject_job_registration_stops_everyone_but_management(admin, name):
    developer = admin.grant(name, block('namespace "default"', policy="write"))
    developer.submit(job(name, group(task())))
    (alloc,) = developer.running(name)

    admin.cli("operator", "scheduler", "set-config", "-reject-job-registration=true")
    try:
        developer.submit(job(f"{name}-new", group(task())), code=FAILURE)
        developer.cli("job", "scale", "-detach", name, 2, code=FAILURE)
        assert ids(developer.get("/v1/jobs", prefix=name)) == {name}
        assert ids(developer.running(name)) == {alloc["ID"]}
        admin.submit(job(f"{name}-fix", group(task(), count=0)))
    finally:
        admin.cli("operator", "scheduler", "set-config", "-reject-job-registration=false")
    developer.submit(job(f"{name}-new", group(task(), count=0)))
