import pytest

from tests.jobs import Site


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site
        site.stop()
        assert "Traceback" not in site.log
