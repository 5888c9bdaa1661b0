"""The files that are written for limits, in a folder that is laid out as the kernel's documentation says."""

import os

import pytest

from steppe.node.drivers.base import Limits
from steppe.node.drivers.exec.cgroups import Cgroups, confine, killed_for_memory

MIB = 2**20
OURS = (os.getpid(),)


def unified(tmp_path, *, processes=OURS, within="", controllers="cpuset cpu io memory pids"):
    unit = tmp_path / "fs" / "steppe.service"
    (unit / within).mkdir(parents=True)
    files = {
        "type": "domain",
        "controllers": controllers,
        "subtree_control": "",
        "procs": " ".join(map(str, processes)),
    }
    for name, text in files.items():
        (unit / f"cgroup.{name}").write_text(text)
    (tmp_path / "cgroup").write_text(f"0::/steppe.service/{within}\n")
    (tmp_path / "mountinfo").write_text(f"30 24 0:26 / {tmp_path / 'fs'} rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n")
    return unit, Cgroups(tmp_path)


def contents(folder):
    return {each.name: each.read_text() for each in folder.iterdir()}


def test_version_2_moves_the_agent_down_and_limits_a_sibling(tmp_path):
    unit, cgroups = unified(tmp_path)
    assert not (unit / "agent").exists()
    assert cgroups.create("task", Limits(2500, 64, 128, (2, 3)), 100) == [str(unit / "task")]
    assert contents(unit / "agent") == {"cgroup.procs": str(os.getpid())}
    assert (unit / "cgroup.subtree_control").read_text() == "+cpu +cpuset +memory +pids"
    assert contents(unit / "task") == {
        "memory.max": str(128 * MIB),
        "memory.low": str(64 * MIB),
        "memory.swap.max": "0",
        "cpu.weight": "96",
        "cpuset.cpus": "2,3",
        "pids.max": "100",
    }


def test_an_agent_that_starts_in_its_leaf_uses_the_cgroup_above(tmp_path):
    unit, cgroups = unified(tmp_path, processes=(), within="agent", controllers="memory pids")
    assert cgroups.enforced == ["memory", "pids"]
    assert "cannot enforce limits on CPU, cores. " in cgroups.missing
    cgroups.create("task", Limits(1, 64, 0), 0)
    assert contents(unit / "task") == {
        "memory.max": "max",
        "memory.low": str(64 * MIB),
        "memory.swap.max": "0",
        "pids.max": "max",
    }


def test_a_task_without_cores_has_those_that_are_left_and_can_be_moved(tmp_path):
    unit, cgroups = unified(tmp_path)
    folders = cgroups.create("task", Limits(100, 64, 64, shared_cores=(0, 1)), 0)
    assert (unit / "task/cpuset.cpus").read_text() == "0,1"
    confine(folders, [0])
    assert (unit / "task/cpuset.cpus").read_text() == "0"


def test_a_cgroup_that_holds_strangers_is_left_alone(tmp_path):
    unit, cgroups = unified(tmp_path, processes=(os.getpid(), 1))
    before = contents(unit)
    assert (cgroups.enforced, cgroups.create("task", Limits(1, 1, 1), 1), contents(unit)) == ([], [], before)


@pytest.mark.parametrize(("kills", "expected"), [(0, False), (2, True)])
def test_kills_for_memory_are_read_from_the_events(tmp_path, kills, expected):
    (tmp_path / "memory.events").write_text(f"low 0\nmax 9\noom 3\noom_kill {kills}\noom_group_kill 0\n")
    assert killed_for_memory([tmp_path]) is expected
