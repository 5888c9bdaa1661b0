import pytest

from tests.agent import Agent
from tests.client.fixtures import name, no_ambient_settings
from tests.postgres import Postgres

__all__ = ["name", "no_ambient_settings"]


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request):
    """The setting that names an empty one."""
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else ""


@pytest.fixture
def agent(tmp_path):
    """One that the test starts as it needs it."""
    with Agent(tmp_path) as made:
        yield made
