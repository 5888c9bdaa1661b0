import pytest

from tests.security.rig import Secured


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Secured(tmp_path_factory.mktemp("secured")) as agent:
        yield agent.open()
        assert "Traceback" not in agent.log


@pytest.fixture
def own(tmp_path):
    """Not yet started."""
    with Secured(tmp_path) as agent:
        yield agent
