import pytest

from tests.cli.shell import Shell
from tests.client.agent import free_port
from tests.client.fixtures import address, cluster, name, no_ambient_settings

__all__ = ["address", "cluster", "name", "no_ambient_settings"]


@pytest.fixture
def steppe(address, tmp_path):
    """The command, aimed at a running agent."""
    return Shell(address, tmp_path)


@pytest.fixture
def offline(tmp_path):
    """The command, aimed at a port where nothing listens."""
    return Shell(f"http://127.0.0.1:{free_port()}", tmp_path)
