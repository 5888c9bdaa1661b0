"""Requests to the HTTP API. An error answer becomes a `Refusal`, and a write is never carried out twice.

Given several addresses it keeps to one, and goes on to the next when that cannot be reached or has no leader.
"""

import contextlib
import http.client
import json
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from steppe.client.connection import Connections
from steppe.client.settings import ConnectionSettings
from steppe.model.errors import Conflict, Forbidden, Invalid, NotFound, Refusal, Unavailable

Json = dict[str, Any]
Params = Mapping[str, object]

ANSWER_SECONDS = 120.0  # for an answer to begin, beyond any wait that the request asks for
OUTAGE_SECONDS = 60.0  # how long a wait outlasts a server that is away, as during a restart
_LONGEST_BLOCK_SECONDS = 600.0
_CHUNK_BYTES = 64 * 1024
_BROKEN = (OSError, http.client.HTTPException)
_OVERLOAD_RETRIES, _OVERLOAD_SECONDS = 5, 1.0
_REFUSALS: dict[int, type[Refusal]] = {401: Forbidden, 403: Forbidden, 404: NotFound, 409: Conflict}


class Reply(NamedTuple):
    value: Any
    change_index: int
    next_token: str


class _Request(NamedTuple):
    method: str
    target: str
    content: bytes | IO[bytes] | None
    headers: Mapping[str, str]
    seconds: float


class _Answer(NamedTuple):
    server: Connections
    connection: http.client.HTTPConnection
    socket: socket.socket
    response: http.client.HTTPResponse


class _InDoubt(Unavailable):
    """A write got no answer, and may have been carried out."""


class _Trouble(Exception):
    """With one server. If it is harmless, the request may be sent to another."""

    def __init__(self, refusal: Refusal, *, is_harmless: bool) -> None:
        self.refusal, self.is_harmless = refusal, is_harmless


def route(*parts: str | int) -> str:
    """The path under /v1 made of these parts, each of which stays one part whatever it holds."""
    return "/v1/" + "/".join(quote(str(part), safe="", errors="surrogateescape") for part in parts)


class Deadline:
    """The end of a caller's patience. Without seconds it never comes."""

    def __init__(self, seconds: float | None = None, waiting_for: str = "") -> None:
        self._seconds = seconds
        self._start = time.monotonic()
        self._waiting_for = waiting_for

    def limit(self, seconds: float) -> float:
        """As much of `seconds` as is left. Raises `TimeoutError` if nothing is."""
        if self._seconds is None:
            return seconds
        left = self._start + self._seconds - time.monotonic()
        if left <= 0:
            raise TimeoutError(f"Gave up after {self._seconds:g} seconds of waiting for {self._waiting_for}.")
        return min(seconds, left)

    def sleep(self, seconds: float) -> None:
        time.sleep(self.limit(seconds))

    def allow(self, seconds: float) -> float:
        """Like `limit`, but always long enough for a server to answer, so that even a late caller gets one look."""
        if self._seconds is None:
            return seconds
        return min(seconds, max(self._start + self._seconds - time.monotonic(), 5.0))


_NO_DEADLINE = Deadline()


class ResponseStream:
    """An answer that is read as it arrives. Another thread may interrupt it."""

    def __init__(self, sock: socket.socket, response: http.client.HTTPResponse) -> None:
        self.socket = sock
        self.response = response
        self._interrupted = False

    def __iter__(self) -> Iterator[bytes]:
        try:
            while chunk := self.response.read1(_CHUNK_BYTES):
                yield chunk
            if self.response.length:
                raise http.client.IncompleteRead(b"", self.response.length)
        except _BROKEN as error:
            if not self._interrupted:
                raise Unavailable(f"The connection broke before the answer was complete: {_cause(error)}.") from None
        finally:
            self.close()

    def interrupt(self) -> None:
        self._interrupted = True
        with contextlib.suppress(OSError):  # it has already ended
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.response.close()
        self.socket.close()


class Api:
    def __init__(self, settings: ConnectionSettings, on_broker_paused: Callable[[], None] | None = None) -> None:
        self.settings = settings
        self.broker_paused = False  # as of the latest answer
        self.lacked_history = False  # whether any answer has left out collected work
        self.at: int | None = None  # an index or a time, if every read is to be of the past
        self._on_broker_paused = on_broker_paused
        self._servers = [Connections(settings, address) for address in settings.addresses]
        self._behind_nodes: dict[str, Connections] = {}  # the servers that a node's agent has sent us on to
        self._first = 0  # the one to try first
        self._answer_seconds = ANSWER_SECONDS

    def be_impatient(self, seconds: float) -> None:
        """Give up on a connection or an answer after this long."""
        self._answer_seconds = seconds
        for server in self._servers:
            server.connect_seconds = seconds

    def get(self, path: str, /, **params: object) -> Any:
        return self.send("GET", path, params).value

    def get_object(self, path: str, /, **params: object) -> Json:
        answer: Json = self.get(path, **params)
        return answer

    def get_list(self, path: str, /, **params: object) -> list[Json]:
        return self.get(path, **params) or []

    def put(self, path: str, body: object = None, /, **params: object) -> Any:
        return self.send("PUT", path, params, body).value

    def put_until_sure(self, path: str, body: Json, /, **params: object) -> Any:
        """A write whose body has an idempotency token, and which is therefore repeated if its answer is lost."""
        give_up_at = None
        while True:
            try:
                return self.put(path, body, **params)
            except Unavailable as error:
                if give_up_at is None and not isinstance(error, _InDoubt):
                    raise
                give_up_at = give_up_at or time.monotonic() + OUTAGE_SECONDS
                if time.monotonic() > give_up_at:
                    raise Unavailable(f"{error} An earlier try got no answer, and may have succeeded.") from None
                time.sleep(0.5)

    def delete(self, path: str, body: object = None, /, **params: object) -> Any:
        return self.send("DELETE", path, params, body).value

    def send(self, method: str, path: str, params: Params, body: object = None, seconds: float | None = None) -> Reply:
        """One request with JSON both ways. Parameters that are None are left out."""
        try:
            content = None if body is None else json.dumps(body, allow_nan=False).encode()
        except (TypeError, ValueError) as error:
            raise Invalid(f"The request cannot be written as JSON: {error}.") from None
        seconds = seconds or self._answer_seconds + (_LONGEST_BLOCK_SECONDS if params.get("index") else 0)
        headers = {"Content-Type": "application/json"} if content else {}
        request = _Request(method, self._target(path, params), content, headers, seconds)
        server, connection, _, response = self._exchange(request)
        try:
            answer = response.read()
        except _BROKEN as error:
            connection.close()
            lost = _lost(server, method, error)
            raise (lost if method == "GET" else _InDoubt(*lost.args)) from None
        server.give_back(connection)
        try:
            value = json.loads(answer) if answer.strip() else None
            index = int(response.headers.get("X-Nomad-Index") or 0)
        except ValueError:
            raise Unavailable(
                f"{server.address} did not answer {path} with JSON. Is it the address of a Steppe agent?"
            ) from None
        return Reply(value, index, response.headers.get("X-Nomad-NextToken", ""))

    def stream(
        self,
        method: str,
        path: str,
        params: Params,
        content: IO[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> ResponseStream:
        """A request whose answer may be long, or endless."""
        request = _Request(method, self._target(path, params), content, headers or {}, ANSWER_SECONDS)
        _, _, sock, response = self._exchange(request)
        sock.settimeout(None)
        return ResponseStream(sock, response)

    def await_change(self, path: str, params: Params, index: int, seconds: float, deadline: Deadline) -> Reply:
        """A read that returns once the answer is newer than `index`, or after `seconds`. Index 0 reads at once."""
        away_since = None
        while True:
            wait = deadline.limit(seconds) if index else 0
            blocking = {"index": index, "wait": f"{wait * 1000 + 1:.0f}ms"} if index else {}
            try:
                return self.send("GET", path, {**params, **blocking}, seconds=wait + deadline.allow(ANSWER_SECONDS))
            except Unavailable:
                away_since = away_since or time.monotonic()
                if time.monotonic() - away_since > OUTAGE_SECONDS:
                    raise
                deadline.sleep(0.5)

    def poll(self, path: str, /, **params: object) -> list[Json]:
        """A list as it is now, for a caller that is following something and should outlast a restart."""
        return self.await_change(path, params, 0, 0, _NO_DEADLINE).value or []

    def watch(
        self, path: str, params: Params, deadline: Deadline = _NO_DEADLINE, seconds: float = 10.0
    ) -> Iterator[Any]:
        """The answer now, then at each change and at least every `seconds`."""
        index = 0
        while True:
            started = time.monotonic()
            reply = self.await_change(path, params, index, seconds, deadline)
            yield reply.value
            if index:  # a busy table wakes its readers at every write; they need not all be seen
                time.sleep(max(0.0, started + 0.05 - time.monotonic()))
            index = max(reply.change_index, 1)

    def close(self) -> None:
        for server in (*self._servers, *self._behind_nodes.values()):
            server.close()

    def _exchange(self, request: _Request) -> _Answer:
        troubles: list[Refusal] = []
        for number in [*range(self._first, len(self._servers)), *range(self._first)]:
            try:
                return self._ask(self._servers[number], request)
            except _Trouble as trouble:
                self._first = (number + 1) % len(self._servers)
                if not trouble.is_harmless:
                    raise _InDoubt(*trouble.refusal.args) from None
                troubles.append(trouble.refusal)
        raise (
            troubles[0]
            if len(troubles) == 1
            else Unavailable("\n".join(["No server can answer:", *map(str, troubles)]))
        )

    def _ask(self, server: Connections, request: _Request) -> _Answer:
        method, target, content, headers, seconds = request
        if self.settings.token:
            headers = {**headers, "X-Nomad-Token": self.settings.token}
        retries = _OVERLOAD_RETRIES if isinstance(content, bytes | None) else 0
        while True:
            try:
                connection, reused = server.take()
            except _BROKEN as error:
                text = f"Cannot reach the cluster at {server.address}: {_cause(error)}."
                advice = _advice_to_connect(error) if len(self._servers) == 1 else ""
                raise _Trouble(Unavailable(text + advice), is_harmless=True) from None
            try:
                sock = connection.sock
                sock.settimeout(seconds)
                connection.request(method, server.base + target, content, headers)
                response = connection.getresponse()
                complaint = response.read() if response.status >= 300 else None
            except _BROKEN as error:
                connection.close()
                if reused and method == "GET" and not isinstance(error, TimeoutError):
                    continue  # the server closed an idle connection just as we took it
                server.close()
                raise _Trouble(_lost(server, method, error), is_harmless=method == "GET") from None
            self._note_broker(response)
            self.lacked_history |= "X-Steppe-History-Missing" in response.headers
            if complaint is None:
                return _Answer(server, connection, sock, response)
            server.give_back(connection)
            if server in self._servers and (url := _server_behind(server, request, response)):
                return self._ask(self._behind_nodes.setdefault(url, Connections(self.settings, url)), request)
            if response.status == 429:  # the server has done nothing with it
                if not retries:
                    raise Unavailable(complaint.decode(errors="replace"))
                retries -= 1
                time.sleep(_OVERLOAD_SECONDS)
                continue
            if response.status == 503:
                did_nothing = "X-Steppe-No-Leader" in response.headers and isinstance(content, bytes | None)
                raise _Trouble(_refusal(response, complaint), is_harmless=method == "GET" or did_nothing)
            raise _refusal(response, complaint)

    def _target(self, path: str, params: Params) -> str:
        given = {name: value for name, value in params.items() if value is not None}
        defaults = {"namespace": self.settings.namespace, "region": self.settings.region, "at": self.at}
        query = {name: value for name, value in defaults.items() if value} | given
        text = {name: str(value).lower() if isinstance(value, bool) else value for name, value in query.items()}
        return path + (f"?{urlencode(text, doseq=True, errors='surrogateescape')}" if text else "")

    def _note_broker(self, response: http.client.HTTPResponse) -> None:
        was_paused = self.broker_paused
        self.broker_paused = response.headers.get("X-Steppe-Broker-Paused") == "true"
        if self.broker_paused and not was_paused and self._on_broker_paused:
            self._on_broker_paused()


def _server_behind(server: Connections, request: _Request, response: http.client.HTTPResponse) -> str:
    """Only a node on this machine is followed, since the token goes along."""
    is_local = response.status == 307 and urlsplit(server.address).hostname in ("localhost", "127.0.0.1", "::1")
    return response.headers.get("X-Steppe-Server", "") if is_local and isinstance(request.content, bytes | None) else ""


def _advice_to_connect(error: Exception) -> str:
    import ssl

    if isinstance(error, ssl.SSLCertVerificationError):
        return " Set STEPPE_CACERT to the authority's ca.pem, and use a name that the certificate has."
    if isinstance(error, ssl.SSLError):
        return " If the server has no TLS, begin its address with http://."
    return " Start an agent with `steppe agent --dev`, or set STEPPE_ADDR to where one is running."


def _lost(server: Connections, method: str, error: Exception) -> Unavailable:
    import ssl

    doubt = "" if method == "GET" else " The change may or may not have been made, so check before you repeat it."
    if isinstance(error, ConnectionResetError | ssl.SSLError):
        wish = (
            "a certificate in STEPPE_CLIENT_CERT" if server.address.startswith("https:") else "https:// in its address"
        )
        doubt += f" If that always happens, the server may want {wish}."
    return Unavailable(f"The connection to {server.address} broke: {_cause(error)}.{doubt}")


def _refusal(response: http.client.HTTPResponse, complaint: bytes) -> Refusal:
    status = response.status
    text = complaint.decode(errors="replace").strip() or f"The server answered {status} {response.reason}."
    if status < 400:
        return Invalid(f"The server redirects to {response.headers.get('Location')}. Use that address instead.")
    return _REFUSALS.get(status, Invalid if status < 500 else Unavailable)(text)


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).strip().rstrip(".")
