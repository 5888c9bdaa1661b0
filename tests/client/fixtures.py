"""Fixtures for the tests of both the SDK and the command line."""

import os
import uuid

import pytest

import steppe
from tests.client import agent


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for variable in list(os.environ):
        if variable.startswith(("STEPPE_", "NOMAD_")) or variable == "NO_COLOR" or variable.lower().endswith("_proxy"):
            monkeypatch.delenv(variable)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for variable in [name for name in os.environ if name.startswith(("STEPPE_", "NOMAD_"))]:
            patch.delenv(variable)
        with agent.dev_agent(tmp_path_factory.mktemp("agent")) as found:
            yield found


@pytest.fixture
def cluster(address, no_ambient_settings):
    with steppe.connect(address) as connected:
        yield connected


@pytest.fixture
def name():
    return f"job-{uuid.uuid4().hex[:8]}"
