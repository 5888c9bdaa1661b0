import pytest

from steppe.control.scheduling import TooCostly
from steppe.server.guard import CostGuard


def test_a_turn_that_never_ends_is_interrupted_and_the_next_one_runs():
    guard = CostGuard(0.2)
    with guard.armed():
        with pytest.raises(TooCostly), guard():
            while True:
                pass
        with guard():
            total = sum(range(10))
    assert total == 45
