"""The connection, against a small server that can be made to misbehave."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import steppe
from steppe.client.api import Api, Deadline
from steppe.client.files import unframe
from steppe.client.settings import read_settings


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers.get("X-Nomad-Token"), self.client_address))
        answer = (
            self.server.answers.pop(0) if self.server.answers else (200, b"" if self.command == "CONNECT" else b"{}")
        )
        if answer is None:
            self.close_connection = True
            return
        status, body, *headers = answer
        self.send_response(status)
        for header in dict([("Content-Length", str(len(body))), *headers]).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
        if self.command == "CONNECT":  # asked in HTTP/1.0, after which the base class would hang up
            self.close_connection = False

    do_GET = do_PUT = do_CONNECT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answers = [], []
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def client(server):
    with steppe.connect(server.address, token="secret", namespace="team") as cluster:
        yield cluster


def test_requests_share_one_connection(server, client):
    server.answers = [(404, b"no")]
    with pytest.raises(steppe.NotFound):
        client.request("GET", "/v1/a", path="x y&z", on=True, unset=None)
    client.request("PUT", "/v1/b", {}, namespace="other")
    first, second = server.seen
    assert first[:3] == ("GET", "/v1/a?namespace=team&path=x+y%26z&on=true", "secret")
    assert second[1:] == ("/v1/b?namespace=other", "secret", first[3])


def test_a_read_survives_a_connection_that_was_closed_under_it(server, client):
    server.answers = [(200, b"1"), None, (200, b"2")]
    assert [client.request("GET", "/v1/a") for _ in range(2)] == [1, 2]


def test_a_write_is_never_sent_twice(server, client):
    server.answers = [(200, b"1"), None]
    client.request("GET", "/v1/a")
    with pytest.raises(steppe.Unavailable, match="may or may not"):
        client.request("PUT", "/v1/jobs", {})
    assert [each[0] for each in server.seen] == ["GET", "PUT"]


ANSWERS = {
    "400": ((400, b"why"), steppe.Invalid, "why"),
    "403": ((403, b"why"), steppe.Forbidden, "why"),
    "409": ((409, b"why"), steppe.Conflict, "why"),
    "503": ((503, b""), steppe.Unavailable, "503"),
    "another kind of server": ((200, b"<html>"), steppe.Unavailable, "did not answer /v1/a with JSON"),
    "a redirect, which would carry the token away": ((307, b"", ("Location", "/b")), steppe.Invalid, "redirects to /b"),
}


@pytest.mark.parametrize(("answer", "error", "message"), ANSWERS.values(), ids=ANSWERS)
def test_refusal(server, client, answer, error, message):
    server.answers = [answer]
    with pytest.raises(error, match=message):
        client.request("GET", "/v1/a")
    assert len(server.seen) == 1


def test_a_watch_blocks_on_the_index_and_outlasts_an_outage(server):
    server.answers = [(200, b"1", ("X-Nomad-Index", "7")), (503, b"restarting"), (200, b"2")]
    api = Api(read_settings(address=server.address))
    states = api.watch("/v1/a", {}, Deadline())
    assert (next(states), next(states)) == (1, 2)
    assert server.seen[-1][1].startswith("/v1/a?index=7&wait=")
    api.close()


SNAPSHOTS = {
    "a wrong checksum": (200, b"data", ("Digest", "sha-256=AAAA")),
    "a cut": (200, b"data", ("Content-Length", "9"), ("Connection", "close")),
}


@pytest.mark.parametrize("answer", SNAPSHOTS.values(), ids=SNAPSHOTS)
def test_a_damaged_snapshot_replaces_nothing(server, client, tmp_path, answer):
    server.answers = [answer]
    (tmp_path / "snapshot").write_text("good")
    with pytest.raises(steppe.Unavailable):
        client.save_snapshot(tmp_path / "snapshot")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["good"]


def test_a_proxy_is_used_only_beyond_loopback(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.address)
    for address in (server.address, "http://cluster.invalid:4646"):
        with steppe.connect(address) as cluster:
            cluster.request("GET", "/v1/a")
    assert [each[:2] for each in server.seen] == [
        ("GET", "/v1/a"),
        ("CONNECT", "cluster.invalid:4646"),
        ("GET", "/v1/a"),
    ]


SETTINGS = {
    "nothing": ({}, None, "http://127.0.0.1:4646"),
    "Nomad's variable": ({"NOMAD_ADDR": "http://n:1/"}, None, "http://n:1"),
    "Steppe's comes first": ({"NOMAD_ADDR": "http://n:1", "STEPPE_ADDR": "s:2"}, None, "http://s:2"),
    "an argument before both": ({"STEPPE_ADDR": "http://s:2"}, "https://[::1]/base", "https://[::1]/base"),
}


@pytest.mark.parametrize(("environment", "given", "expected"), SETTINGS.values(), ids=SETTINGS)
def test_address(monkeypatch, environment, given, expected):
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    assert read_settings(address=given).address == expected


@pytest.mark.parametrize("address", ["ftp://a", "http://", "http://a:port", "http://[a", "http://a b", "http://a..b"])
def test_a_bad_address(address):
    with pytest.raises(steppe.Invalid, match="not the address"):
        steppe.connect(address)


def test_a_token_cannot_add_a_header():
    with pytest.raises(steppe.Invalid, match="token"):
        steppe.connect(token="a\r\nX-Other: b")


def test_frames_may_be_cut_anywhere():
    frames = '{"Data":"YWI=","File":"}é{"}{}\n{"Data":"Yw=="}'.encode()
    for cut in range(len(frames)):
        assert b"".join(unframe([frames[:cut], frames[cut:]])) == b"abc"
