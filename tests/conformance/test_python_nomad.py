"""The main calls of the python-nomad library."""

import pytest
from nomad.api import exceptions

from tests.conformance.harness import IDLE, api_job, eventually, group, ids, job, task


def test_job_life_cycle(library, name):
    spec = library.jobs.parse(job(name, group(task())), canonicalize=True)
    assert not library.validate.validate_job({"Job": spec}).json()["ValidationErrors"]
    plan = library.job.plan_job(name, {"Job": spec}, diff=True)
    assert (plan["Diff"]["Type"], plan["Annotations"]["DesiredTGUpdates"]["app"]["Place"]) == ("Added", 1)

    eval_id = library.job.register_job(name, {"Job": spec})["EvalID"]
    eventually(lambda: library.job.get_summary(name)["Summary"]["app"]["Running"] == 1)
    assert library.evaluation.get_evaluation(eval_id)["JobID"] == name
    assert ids(library.evaluation.get_allocations(eval_id)) == ids(library.job.get_allocations(name))
    assert eval_id in ids(library.job.get_evaluations(name))
    assert name in library.jobs and library.job[name]["Status"] == "running"
    assert ids(library.jobs.get_jobs(prefix=name)) == {name}

    library.jobs.register_job({"Job": spec | {"Meta": {"release": "two"}}})
    library.job.revert_job(name, 0, enforce_prior_version=1)
    assert [entry["Version"] for entry in library.job.get_versions(name)["Versions"]] == [2, 1, 0]

    library.job.deregister_job(name, purge=True)
    assert name not in library.job
    with pytest.raises(exceptions.URLNotFoundNomadException):
        library.job.get_job(name)


def test_allocation_files_logs_and_control(library, nomad, name):
    library.jobs.register_job({"Job": api_job(name, f"printf abcdef > local/file; echo up; {IDLE}")})
    (alloc,) = nomad.running(name)
    nomad.await_log(alloc, "up")
    alloc_id, client = alloc["ID"], library.client

    assert ids(library.allocations.get_allocations(prefix=alloc_id[:8])) == {alloc_id}
    assert library.allocation.get_allocation(alloc_id)["Job"]["ID"] == name
    assert [entry["Name"] for entry in client.ls.list_files(alloc_id, "main/local")] == ["file"]
    assert client.cat.read_file(alloc_id, "main/local/file") == "abcdef"
    assert client.stat.stat_file(alloc_id, "main/local/file")["Size"] == 6
    assert client.stream_logs.stream(alloc_id, "main", "stdout", plain=True) == "up\n"
    eventually(lambda: "main" in client.allocation.read_allocation_stats(alloc_id)["Tasks"])

    client.allocation.restart_allocation(alloc_id)
    nomad.await_log(alloc, "up", times=2)
    assert library.allocation.stop_allocation(alloc_id)["EvalID"]
    nomad.await_status(alloc, "complete")


def test_nodes_and_cluster_information(library, node):
    assert [entry["ID"] for entry in library.nodes] == [node["ID"]]
    assert library.node.get_node(node["ID"])["Drivers"]["raw_exec"]["Healthy"] is True
    library.node.eligible_node(node["ID"], ineligible=True)
    assert library.nodes.get_nodes()[0]["SchedulingEligibility"] == "ineligible"
    library.node.eligible_node(node["ID"], eligible=True)
    assert library.node[node["ID"]]["SchedulingEligibility"] == "eligible"

    assert library.status.peers.get_peers() == [library.status.leader.get_leader()]
    assert library.regions.get_regions() == ["global"]
    assert len(library.agent.get_members()["Members"]) == 1
    assert {"config", "member", "stats"} <= set(library.agent.get_agent())
    assert "Gauges" in library.metrics.get_metrics()
    assert library.search.search(node["ID"][:8], "nodes")["Matches"]["nodes"] == [node["ID"]]


def test_namespaces_variables_and_events(library, name):
    library.namespace.create_namespace({"Name": name, "Description": "team"})
    assert [entry["Description"] for entry in library.namespaces.get_namespaces(prefix=name)] == ["team"]

    created = library.variable.create_variable("app/db", {"Items": {"user": "app"}}, namespace=name, cas=0)
    with pytest.raises(exceptions.VariableConflict):
        library.variable.create_variable(
            "app/db", {"Items": {"user": "x"}}, namespace=name, cas=created["ModifyIndex"] + 9
        )
    assert library.variable.get_variable("app/db", namespace=name)["Items"] == {"user": "app"}
    assert [entry["Path"] for entry in library.variables.get_variables(namespace=name)] == ["app/db"]
    assert library.variable.delete_variable("app/db", namespace=name)

    registered = library.jobs.register_job({"Job": api_job(name, count=0, Namespace=name)})
    thread, stop, frames = library.event.stream.get_stream(
        registered["JobModifyIndex"], f"Job:{name}", name, timeout=30
    )
    thread.daemon = True
    thread.start()
    try:
        # The library reads in blocks, so it sees an event only once more bytes have followed it.
        library.jobs.register_job({"Job": api_job(name, count=0, Namespace=name, Priority=60)})
        assert frames.get(timeout=15)["Events"][0]["Payload"]["Job"]["ID"] == name
    finally:
        stop.set()
        library.job.deregister_job(name, namespace=name)  # one more event lets the thread see `stop`
