import pytest

from tests.client.fixtures import no_ambient_settings
from tests.etcd import Etcd
from tests.postgres import Postgres

__all__ = ["no_ambient_settings"]

STORES = {"postgresql": lambda: Postgres(standby=True), "etcd": lambda: Etcd(members=3)}


@pytest.fixture(params=STORES)
def store(request):
    with STORES[request.param]() as started:
        yield started
