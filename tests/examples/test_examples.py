"""Every job file in examples/, on a real agent."""

from pathlib import Path

import pytest

from tests.client.agent import eventually
from tests.jobs import fetch

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_each_has_a_test():
    tests = Path(__file__).read_text() + (EXAMPLES.parent / "tests" / "containers" / "test_examples.py").read_text()
    assert [each.name for each in EXAMPLES.glob("*.nomad.hcl") if each.name not in tests] == []


def test_hello(cluster):
    job = cluster.run(EXAMPLES / "hello.nomad.hcl")
    job.wait(timeout=60)
    assert job.logs().startswith("Hello from hello.greeter[0] on ")


def test_a_gang_talks_and_the_report_follows_it(cluster):
    with pytest.warns(match="gang"):
        report = cluster.run(EXAMPLES / "report.nomad.hcl")
    gang = cluster.run(EXAMPLES / "gang.nomad.hcl")
    report.wait(timeout=60)
    assert sorted(gang.logs().splitlines()) == [f"Rank {rank} of 3: the sum of squares is 5" for rank in range(3)]
    assert sorted(report.logs().splitlines()) == [f"Page {number}" for number in range(4)]
    last_member = max(each.info()["ModifyIndex"] for each in gang.allocations())
    assert min(each.info()["CreateIndex"] for each in report.allocations()) > last_member


def test_web_is_replaced_by_its_next_version(cluster):
    def greetings():
        pages = [fetch(each["Address"], each["Port"]) for each in cluster.request("GET", "/v1/service/web")]
        return [page and page.split()[0] for page in pages]

    for greeting in ("Hello", "Salem"):
        job = cluster.run(EXAMPLES / "web.nomad.hcl", variables={"greeting": greeting})
        eventually(lambda greeting=greeting: greetings() == [greeting] * 2)
    job.stop()
