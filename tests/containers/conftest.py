import os

import pytest

from tests.containers.engine import Engine
from tests.jobs import Site


@pytest.fixture(scope="session", autouse=True)
def isolated():
    if not os.environ.get("STEPPE_TEST_ISOLATED"):
        pytest.skip("needs namespaces of its own: use `make test-containers`")


@pytest.fixture(scope="session")
def engine(isolated, tmp_path_factory):
    engine = Engine(tmp_path_factory.mktemp("engine"))
    engine.make_image()
    engine.start()
    yield engine
    engine.close()


@pytest.fixture
def site(engine, tmp_path):
    with Site(tmp_path, DOCKER_HOST=f"unix://{engine.socket}") as site:
        yield site
        site.stop()
        assert "Traceback" not in site.log
