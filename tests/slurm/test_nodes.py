"""Two real nodes and a server with ACLs, used with a token that has a plain `write` policy."""

import sys

import psutil
import pytest

import steppe
from tests.faults.rig import Rig
from tests.slurm.harness import IDLE, USER, consistently, eventually, settles

NODE = """
plugin "host" {{
  config {{
    enabled = true
  }}
}}
client {{
  cores = 2
  cpu_total_compute = 2000
  memory_total_mb = 4096
  join_token = "{token}"
  meta {{
    features = "{features}"
  }}
}}
"""
TALK = """
    import os, socket, time
    rank, node = os.environ["SLURM_PROCID"], os.environ["SLURMD_NODENAME"]
    address = (os.environ["STEPPE_GANG_HOSTS"].split(",")[0], int(os.environ["PORT"]))
    if rank == "0":
        line = socket.create_server(address).accept()[0]
    else:
        while (line := socket.socket()).connect_ex(address):
            time.sleep(0.1)
    line.sendall(f"{node} {os.environ['NOMAD_ALLOC_INDEX']}".encode())
    print(node, "heard", line.recv(99).decode(), input(), "RANK" in os.environ)
"""


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("nodes"))
    try:
        admin = rig.secured()
        for name, features in (("n1", "fast,big"), ("n2", "fast")):
            token = admin.put("/v1/acl/token", {"Type": "join"})["SecretID"]
            (config := rig.folder / f"{name}.hcl").write_text(
                f'name = "{name}"' + NODE.format(token=token, features=features)
            )
            rig.steppe(
                "agent", "--client", "--servers", admin.address, "--config", config, "--data-dir", rig.folder / name
            )
        eventually(lambda: [each["Status"] for each in admin.get("/v1/nodes")] == ["ready"] * 2, 60)
        admin.put("/v1/acl/policy/write", {"Rules": 'namespace "default" { policy = "write" }'})
        token = admin.put("/v1/acl/token", {"Name": "lab", "Policies": ["write"], "UnixUser": USER})
        yield {"STEPPE_ADDR": admin.address, "STEPPE_TOKEN": token["SecretID"]}
    finally:
        rig.close()


@pytest.fixture
def slurm(user_of, variables):
    with user_of(**variables) as user:
        yield user


def test_srun_starts_a_task_on_each_node_and_they_talk(slurm, ports):
    slurm.write("talk.py", TALK)
    script = f"scontrol show hostnames; echo hello | srun -l {sys.executable} talk.py | sort"
    job = slurm.wrap(script, f"-W -N2 --export=PORT={ports[0]} -o out")
    first, second, *lines = slurm.read("out").splitlines()
    assert {first, second} == {"n1", "n2"}
    assert lines == [f"0: {first} heard {second} 1 hello False", f"1: {second} heard {first} 0 hello False"]
    assert slurm.history("State,NNodes,User", f"-j {job}") == [("COMPLETED", "2", USER)]


def test_the_scripts_failure_is_the_jobs_and_signals_reach_every_node(slurm):
    slurm.write("task.sh", "trap 'exit 3' USR1; touch ready-$SLURM_NODEID; while :; do sleep 0.1; done")
    job = slurm.wrap("srun sh task.sh", "-N2")
    settles(lambda: slurm.files("ready-*"), {"ready-0", "ready-1"})
    slurm.run(f"scancel -s USR1 {job}")
    slurm.await_end(job, "FAILED")
    assert slurm.show(job)["ExitCode"] == "3:0"


def test_tasks_spread_over_as_many_nodes_as_they_need(slurm):
    lines = slurm.lines("srun -n4 -l sh -c", "echo $SLURM_NODEID $SLURM_LOCALID $SLURM_JOB_NUM_NODES")
    assert sorted(lines) == ["0: 0 0 2", "1: 0 1 2", "2: 1 0 2", "3: 1 1 2"]
    assert slurm.history("State", "--name=sh") == [("COMPLETED",)]


def test_features_and_lists_choose_the_node(slurm):
    chosen = {"-C fast&big": "n1", "-C slow|fast -x n1": "n2", "-w n2": "n2"}
    jobs = {flags: slurm.start(IDLE, flags) for flags in chosen}
    assert {flags: slurm.show(job)["NodeList"] for flags, job in jobs.items()} == chosen


def test_sinfo_says_which_right_it_lacks_and_lists_partitions_without_it(slurm):
    assert "node:read" in slurm.refuse("sinfo").stderr
    assert slurm.partition() == "default"


@pytest.mark.parametrize(
    "question", ["scontrol requeue $0", "squeue -h -j $0 -o '%T %N' | grep -x 'RUNNING n1'"], ids=["requeue", "squeue"]
)
def test_a_job_that_asks_before_its_start_is_reported_is_not_pending(slurm, variables, question):
    """A frozen node holds the report back, and the command is given the allocation's id, as a script's would be."""
    (node,) = (each for each in psutil.Process().children() if any(word.endswith("n1.hcl") for word in each.cmdline()))
    with steppe.connect(variables["STEPPE_ADDR"], token=variables["STEPPE_TOKEN"]) as cluster:
        node.suspend()
        try:
            job = slurm.wrap(IDLE, "-w n1")
            (placed,) = eventually(lambda: cluster.request("GET", f"/v1/job/{job}/allocations"))
            assert slurm.state(job) == "PENDING"
            asking = slurm.spawn(f"env NOMAD_ALLOC_ID={placed['ID']} sh -c", question, job)
            consistently(lambda: asking.poll() is None, 1.0)
        finally:
            node.resume()
    assert asking.wait() == 0
