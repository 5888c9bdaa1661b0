"""One of each store for the whole folder. Both demand TLS and a password."""

import pytest

from tests.etcd import Etcd
from tests.journal.stores import PASSWORD
from tests.postgres import Postgres


@pytest.fixture(scope="package")
def postgres():
    with Postgres(tls=True, password=PASSWORD) as store:
        yield store


@pytest.fixture(scope="package")
def etcd():
    with Etcd(tls=True, password=PASSWORD) as store:
        yield store


@pytest.fixture(params=["postgres", "etcd"])
def url(request):
    return request.getfixturevalue(request.param).new_database()
