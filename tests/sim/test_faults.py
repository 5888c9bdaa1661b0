"""A few seeds. `make simulate` runs hundreds."""

import os
import subprocess
import sys

import pytest

from steppe.control import scheduling
from steppe.scheduler.order.waiting import WaitingRoom
from steppe.sim.faults.seeds import SeedFailed, run_seed
from steppe.state.state import State

DIGEST = """
import hashlib
from steppe.sim.faults.seeds import run_seed
world = run_seed(7)
print(world.state.index, hashlib.sha256(b"".join(world.snapshot + world.journal)).hexdigest())
"""


@pytest.mark.parametrize("seed", range(10))
def test_every_promise_holds(seed):
    assert run_seed(seed).state.allocations


def test_a_seed_gives_the_same_journal_in_any_process():
    digests = {
        subprocess.check_output([sys.executable, "-c", DIGEST], env=os.environ | {"PYTHONHASHSEED": salt})
        for salt in ("1", "2")
    }
    assert len(digests) == 1


def failure_of(seed):
    try:
        run_seed(seed)
    except SeedFailed as failure:
        return str(failure)
    return ""


def test_a_lost_wake_up_is_found_for_any_kind_of_job(monkeypatch):
    monkeypatch.setattr(WaitingRoom, "jobs_changed", lambda self, keys: None)
    assert any("a new leader would" in failure_of(seed) for seed in range(20))


def test_a_seed_fills_every_table():
    empty = State().stored().keys() - {"bootstrapped_at"}
    for seed in range(20):
        empty -= {name for name, table in run_seed(seed).state.stored().items() if table}
        if not empty:
            break
    assert not empty


def test_a_failure_says_how_to_repeat_it(monkeypatch):
    def forgetful(state, key, job, *arguments, **options):
        outcome = reconcile(state, key, job, *arguments, **options)
        outcome.stops.clear()
        return outcome

    reconcile = scheduling.reconcile
    monkeypatch.setattr(scheduling, "reconcile", forgetful)
    with pytest.raises(SeedFailed, match=r"Seed 3 failed .*`steppe simulate faults -first 3 -seeds 1 -steps 120`"):
        run_seed(3)


@pytest.mark.parametrize("seed", [1680, 2139, 4907])
def test_the_leaders_agree_on_a_shared_follow_up_and_on_a_canarys_node(seed):
    assert run_seed(seed).state.allocations
