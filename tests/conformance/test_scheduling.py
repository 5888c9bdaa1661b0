"""Where and when work is placed, and what the scheduler says when it cannot be."""

import os

from tests.conformance.harness import (
    FAILURE,
    IDLE,
    NO_RESTART,
    SECOND,
    batch,
    block,
    consistently,
    constraint,
    eventually,
    group,
    ids,
    job,
    table_row,
    task,
    update,
    usable_memory,
)


def test_constraint_operators_on_node_attributes_and_meta(nomad, node, name):
    nomad.cli("node", "meta", "apply", f"-node-id={node['ID']}", f"{name}_v=1.10.2", f"{name}_set=ssd,gpu")
    eventually(lambda: f"{name}_v" in nomad.get(f"/v1/node/{node['ID']}")["Meta"])
    version, features, absent = (f"${{meta.{name}_{key}}}" for key in ("v", "set", "absent"))
    kernel = os.uname().sysname.lower()

    def fits(*arguments):
        spec = nomad.cli_json("job", "run", "-output", "-", stdin=job(name, constraint(*arguments), group(task())))
        return not nomad.put(f"/v1/job/{name}/plan", spec)["FailedTGAllocs"]

    cases = {
        ("${attr.kernel.name}", "=", kernel): True,
        ("${attr.kernel.name}", "!=", kernel): False,
        ("${node.unique.id}", "regexp", f"^{node['ID'][:8]}"): True,
        (version, "version", ">= 1.9, < 2"): True,
        (version, "version", "< 1.9"): False,
        (features, "set_contains", "gpu,ssd"): True,
        (features, "set_contains", "gpu,fpga"): False,
        (features, "set_contains_any", "gpu,fpga"): True,
        (absent, "is_set"): False,
        (absent, "is_not_set"): True,
    }
    assert {case: fits(*case) for case in cases} == cases


def test_unplaceable_job_explains_itself_and_starts_once_node_meta_fits(nomad, node, name):
    attribute = f"${{meta.{name}}}"
    output = nomad.deploy(batch(name, constraint(attribute, "=", "yes"), group(task())), code=2).stdout
    assert attribute in output

    (first,) = nomad.evals(name, TriggeredBy="job-register")
    metrics = first["FailedTGAllocs"]["app"]
    assert (metrics["NodesEvaluated"], metrics["NodesFiltered"]) == (1, 1)
    assert [attribute in reason for reason in metrics["ConstraintFiltered"]] == [True]
    assert nomad.get(f"/v1/evaluation/{first['BlockedEval']}")["Status"] == "blocked"
    assert (nomad.job(name)["Status"], nomad.summary(name)["Queued"]) == ("pending", 1)
    assert attribute in nomad.cli("job", "status", name).stdout

    nomad.cli("node", "meta", "apply", f"-node-id={node['ID']}", f"{name}=yes")
    assert nomad.cli_json("node", "meta", "read", "-json", f"-node-id={node['ID']}")["Dynamic"][name] == "yes"
    nomad.running(name)


def test_blocked_job_starts_when_capacity_is_freed(nomad, node, name):
    most = usable_memory(node) * 6 // 10
    nomad.start(f"{name}-first", task(memory=most))
    nomad.submit(job(name, group(task(memory=most))))

    (blocked,) = eventually(lambda: nomad.evals(name, Status="blocked"))
    (first,) = eventually(lambda: nomad.evals(name, TriggeredBy="job-register", Status="complete"))
    metrics = first["FailedTGAllocs"]["app"]
    assert (metrics["NodesExhausted"], metrics["DimensionExhausted"]) == (1, {"memory": 1})
    assert "memory" in nomad.cli("eval", "status", first["ID"]).stdout
    assert nomad.allocs(name) == []

    nomad.cli("job", "stop", "-detach", f"{name}-first")
    nomad.running(name)
    nomad.await_eval(blocked["ID"])
    eventually(lambda: nomad.summary(name)["Queued"] == 0)


def test_system_and_sysbatch_jobs_run_once_on_each_node(nomad, node, name):
    nomad.submit(job(name, group(task()), type="system"))
    nomad.submit(job(f"{name}-once", group(task("echo patched")), type="sysbatch"))

    (daemon,) = nomad.running(name)
    (once,) = nomad.await_allocs(f"{name}-once", ClientStatus="complete")
    assert daemon["NodeID"] == once["NodeID"] == node["ID"]
    nomad.await_log(once, "patched")

    for evaluation in nomad.put(f"/v1/node/{node['ID']}/evaluate")["EvalIDs"]:
        nomad.await_eval(evaluation)
    assert ids(nomad.allocs(name)) == {daemon["ID"]}
    assert ids(nomad.allocs(f"{name}-once")) == {once["ID"]}


def test_periodic_job_waits_for_its_time_but_can_be_forced(nomad, name):
    nomad.submit(
        batch(name, block("periodic", crons=["0 0 29 2 *"]), group(task("echo child of $NOMAD_JOB_PARENT_ID")))
    )
    assert nomad.children(name) == [] and nomad.allocs(name) == []
    assert "Next Periodic Launch" in nomad.cli("job", "status", name).stdout

    nomad.cli("job", "periodic", "force", "-detach", name)
    (child,) = eventually(lambda: nomad.children(name))
    assert child["ID"].startswith(f"{name}/periodic-")
    nomad.await_log(nomad.await_allocs(child["ID"], ClientStatus="complete")[0], f"child of {name}")
    eventually(lambda: nomad.get(f"/v1/job/{name}/summary")["Children"] == {"Pending": 0, "Running": 0, "Dead": 1})
    assert table_row(nomad.cli("job", "status", name).stdout, child["ID"], "dead")


def test_prohibit_overlap_skips_launches_while_a_child_runs(nomad, name):
    every_second = block("periodic", crons=["* * * * * * *"], prohibit_overlap=True)
    nomad.submit(batch(name, every_second, group(task())))

    first = eventually(lambda: nomad.children(name))[0]
    nomad.running(first["ID"])
    launched = ids(nomad.children(name))
    consistently(lambda: ids(nomad.children(name)) == launched, 2.5)

    for child in launched:
        nomad.ok("DELETE", nomad.job_path(child))
    eventually(lambda: ids(nomad.children(name)) > launched)


def test_dispatch_checks_meta_and_honours_the_idempotency_token(nomad, name):
    nomad.submit(
        batch(name, block("parameterized", meta_required=["day"], meta_optional=["note"]), group(task("true")))
    )
    dispatch = ["job", "dispatch", "-detach"]
    nomad.cli(*dispatch, name, code=FAILURE)
    nomad.cli(*dispatch, "-meta=day=mon", "-meta=surprise=1", name, code=FAILURE)
    assert nomad.children(name) == []

    for _ in range(2):
        nomad.cli(*dispatch, "-meta=day=mon", "-idempotency-token=monday", name)
    (child,) = nomad.children(name)
    assert child["ID"].startswith(f"{name}/dispatch-")
    again = nomad.put(f"/v1/job/{name}/dispatch", {"Meta": {"day": "mon"}}, idempotency_token="monday")
    assert again["DispatchedJobID"] == child["ID"]

    nomad.cli(*dispatch, "-meta=day=tue", "-idempotency-token=tuesday", name)
    assert [nomad.job(entry["ID"])["Meta"]["day"] for entry in nomad.children(name)] == ["mon", "tue"]
    assert nomad.allocs(name) == []


def test_failed_allocation_is_rescheduled_after_the_delay(nomad, name, tmp_path):
    policy = block("reschedule", attempts=1, interval="1h", delay="5s", delay_function="constant", unlimited=False)
    fails_once = task(f"mkdir {tmp_path}/tried && exit 1; echo second time lucky")
    nomad.submit(batch(name, group(NO_RESTART, policy, fails_once)))

    (failed,) = nomad.await_allocs(name, ClientStatus="failed")
    follow_up = nomad.get(f"/v1/evaluation/{eventually(lambda: nomad.alloc(failed)['FollowupEvalID'])}")
    assert follow_up["Status"] == "pending" and follow_up["WaitUntil"] > "2000"
    assert len(nomad.allocs(name)) == 1

    replacement = nomad.alloc(nomad.await_allocs(name, ClientStatus="complete")[0])
    assert replacement["CreateTime"] - failed["CreateTime"] >= 4 * SECOND
    assert replacement["PreviousAllocation"] == failed["ID"]
    assert [event["PrevAllocID"] for event in replacement["RescheduleTracker"]["Events"]] == [failed["ID"]]
    assert nomad.alloc(failed)["NextAllocation"] == replacement["ID"]


def test_force_reschedule_cuts_a_long_delay_short(nomad, name, tmp_path):
    needs_fix = task(f"test -e {tmp_path}/fixed || exit 1; {IDLE}")
    in_an_hour = block("reschedule", delay="1h", delay_function="constant", unlimited=True)
    nomad.submit(job(name, group(NO_RESTART, in_an_hour, block("update", max_parallel=0), needs_fix)))
    (failed,) = nomad.await_allocs(name, ClientStatus="failed")
    (tmp_path / "fixed").touch()

    nomad.await_eval(nomad.put(f"/v1/job/{name}/evaluate", {"JobID": name})["EvalID"])
    assert ids(nomad.allocs(name)) == {failed["ID"]}

    nomad.cli("job", "eval", "-force-reschedule", "-detach", name)
    assert nomad.alloc(nomad.running(name)[0])["PreviousAllocation"] == failed["ID"]


def test_higher_priority_preempts_once_that_is_enabled(nomad, node, scheduler, name):
    most = usable_memory(node) * 6 // 10
    urgent = job(name, group(task(memory=most)), priority=90)
    scheduler("-preempt-service-scheduler=false")
    nomad.submit(job(f"{name}-low", group(task(memory=most)), priority=20))
    (victim,) = nomad.running(f"{name}-low")
    assert "memory" in nomad.cli("job", "plan", "-", stdin=urgent, code=None).stdout

    scheduler("-preempt-service-scheduler=true")
    assert victim["ID"] in nomad.cli("job", "plan", "-", stdin=urgent, code=1).stdout
    nomad.submit(urgent)
    winner = nomad.alloc(nomad.running(name)[0])
    evicted = nomad.await_status(victim, "complete")
    assert (evicted["DesiredStatus"], evicted["PreemptedByAllocation"]) == ("evict", winner["ID"])
    assert winner["PreemptedAllocations"] == [victim["ID"]]

    nomad.cli("job", "stop", "-detach", name)
    assert nomad.running(f"{name}-low")[0]["ID"] != victim["ID"]


def test_drain_empties_the_node_and_eligibility_lets_work_return(nomad, node, name):
    alloc = nomad.start(name, update(), task())
    nomad.await_deployment(name, 0, "successful")

    nomad.cli("node", "drain", "-enable", "-yes", "-deadline=10s", "-m=kernel patch", node["ID"])
    assert nomad.await_status(alloc, "complete")["DesiredTransition"]["Migrate"] is True
    eventually(lambda: nomad.get(f"/v1/node/{node['ID']}")["LastDrain"]["Status"] == "complete")
    drained = nomad.cli_json("node", "status", "-json", node["ID"])
    assert (drained["Drain"], drained["SchedulingEligibility"]) == (False, "ineligible")
    assert drained["LastDrain"]["Meta"] == {"message": "kernel patch"}
    assert table_row(nomad.cli("node", "status").stdout, node["ID"][:8], "ineligible", "ready")
    eventually(lambda: nomad.evals(name, Status="blocked"))

    nomad.cli("node", "eligibility", "-enable", node["ID"])
    assert nomad.running(name)[0]["ID"] != alloc["ID"]


def test_node_pools_limit_where_a_job_may_run(nomad, node, name):
    nomad.submit(job(name, group(task()), node_pool=name), code=FAILURE)
    nomad.cli("node", "pool", "apply", "-", stdin=block(f'node_pool "{name}"', description="empty"))
    assert {"all", "default", name} <= {pool["Name"] for pool in nomad.cli_json("node", "pool", "list", "-json")}
    assert ids(nomad.cli_json("node", "pool", "nodes", "-json", "default")) == {node["ID"]}
    assert nomad.get(f"/v1/node/pool/{name}/nodes") == []

    nomad.submit(job(name, group(task()), node_pool=name))
    nomad.submit(job(f"{name}-anywhere", group(task()), node_pool="all"))
    nomad.running(f"{name}-anywhere")
    eventually(lambda: nomad.evals(name, Status="blocked"))
    assert nomad.allocs(name) == []
    assert ids(nomad.cli_json("node", "pool", "jobs", "-json", name)) == {name}

    nomad.cli("node", "pool", "delete", name, code=FAILURE)
    nomad.cli("node", "pool", "delete", "default", code=FAILURE)
    nomad.cli("job", "stop", "-purge", "-detach", name)
    nomad.cli("node", "pool", "delete", name)
    assert nomad.status("GET", f"/v1/node/pool/{name}") == 404
