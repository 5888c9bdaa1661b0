"""Other sites' pages, and clients that ask too much."""

import contextlib
import json
import socket
from urllib.parse import quote

import pytest

from tests.client.agent import eventually
from tests.jobs import Site, block, task

SOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    limits = block("limits", max_waiters=3, max_requests=4, http_max_conns_per_client=20)
    heartbeats = block("server", min_heartbeat_ttl="200ms")
    with Site(tmp_path_factory.mktemp("limits"), HUNTER="hunter2") as site:
        yield site.open(f'allowed_hosts = ["steppe.example"]\n{limits}\n{heartbeats}')


def request(site, line="GET /v1/jobs", body="", **headers):
    headers = {"Host": f"127.0.0.1:{site.port}", "Content-Length": len(body)} | headers
    return f"{line} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items()) + f"\r\n{body}"


def connect(held, site):
    return held.enter_context(socket.create_connection(("127.0.0.1", site.port), timeout=60))


def status(site, *words, **headers):
    return int(site.send_raw(request(site, *words, **headers)).split()[1])


@pytest.mark.parametrize(
    ("line", "headers", "expected"),
    [
        ("POST /v1/namespace/a", {"Origin": "http://evil.example", "Content-Type": "text/plain"}, 403),
        ("POST /v1/namespace/a", {"Origin": "null"}, 403),
        ("POST /v1/namespace/a", {"Origin": "http://127.0.0.1:1"}, 403),
        ("GET /v1/jobs", {"Host": "evil.example:4646"}, 403),
        ("GET /v1/jobs", {"Host": "evil.example", "Origin": "http://evil.example"}, 403),
        ("GET /v1/jobs", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, 403),
        ("GET /v1/node/link", SOCKET | {"Origin": "http://evil.example"}, 403),
        ("GET /v1/client/allocation/a/exec", SOCKET | {"Origin": "http://evil.example"}, 403),
        ("GET /v1/node/link", SOCKET, 101),
        ("GET /ui/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ("GET /v1/jobs", {"Host": "[::1]:80"}, 200),
        ("POST /v1/namespace/a", {"Host": "steppe.example", "Origin": "https://steppe.example"}, 200),
        ("POST /v1/namespace/a", {"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
    ],
)
def test_only_its_own_pages_may_use_an_agent(site, line, headers, expected):
    assert status(site, line, **headers) == expected


@pytest.mark.parametrize(
    "expression", ['file("agent.hcl")', 'file("/etc/passwd")', 'fileset("/", "*")[0]', 'abspath(".")', "env.HUNTER"]
)
def test_parsing_reads_nothing_of_the_servers(site, expression):
    text = f'job "a" {{\n meta {{\n a = {expression}\n}}\n group "g" {{\n{task("true")}\n}}\n}}'
    answer = site.send_raw(request(site, "POST /v1/jobs/parse", json.dumps({"JobHCL": text})))
    assert answer.split()[1] == "400" or '"a":"${env.HUNTER}"' in answer


@pytest.mark.parametrize(
    ("line", "body", "headers", "words"),
    [
        ("PUT /v1/jobs", "", {"Content-Length": 1 << 30}, "over the limit of 16 MiB"),
        ("PUT /v1/jobs", "[" * 100_000, {}, "nested too deeply"),
        ("PUT /v1/jobs/parse", json.dumps({"JobHCL": "a = " + "[" * 1000}), {}, "nested"),
        (f"GET /v1/jobs?filter={'(' * 100}", "", {}, "nested more than 32"),
        (f"GET /v1/jobs?filter={quote('ID matches `(a{1000}){1000}`')}", "", {}, "regular expression"),
    ],
    ids=["size", "JSON", "HCL", "filter", "pattern"],
)
def test_what_is_too_large_is_refused_in_words(site, line, body, headers, words):
    answer = site.send_raw(request(site, line, body, **headers))
    assert answer.split()[1] == "400"
    assert words in answer


@pytest.mark.parametrize(
    ("line", "headers", "count", "probe", "words"),
    [
        ("GET /v1/jobs?index=999999", {}, 3, "GET /v1/event/stream?follow=false", "max_waiters"),
        ("PUT /v1/jobs", {"Content-Length": 10}, 4, "GET /v1/jobs", "more requests than it can keep up with"),
        ("GET /v1/regions", {}, 20, "GET /v1/jobs", "http_max_conns_per_client"),
    ],
    ids=["waiters", "requests", "connections"],
)
def test_under_overload_clients_are_told_to_wait_and_nodes_get_through(site, line, headers, count, probe, words):
    with contextlib.ExitStack() as held:

        def hold(times):
            for _ in range(times):
                connect(held, site).sendall(request(site, line, **headers).encode())

        def refusal():
            hold(1)  # one may have been turned away while an earlier test's was still counted
            return " 429 " in (answer := site.send_raw(request(site, probe))) and answer

        hold(count - 1)
        answer = eventually(refusal, seconds=10)
        assert "Retry-After: 1" in answer
        assert words in answer
        assert status(site, "GET /v1/node/link", **SOCKET) == 101
    eventually(lambda: status(site, probe) == 200)
    assert site.finish(f"after-{count}", task("echo fine")) == "fine\n"
    assert site.log.count("Joined the server") == 1


def test_of_a_burst_of_connections_only_those_past_the_limit_are_refused(site):
    with contextlib.ExitStack() as held:
        first, *_, last = (connect(held, site) for _ in range(30))
        for connection, expected in ((last, b"429"), (first, b"200")):
            connection.sendall(request(site).encode())
            assert connection.recv(65536).split()[1] == expected
    eventually(lambda: status(site) == 200)
