"""From a request to its response.

No answer that reflects the state, errors included, is sent before it is durable. None but a refusal is sent if the
route's permission goes by namespace or by name and the handler never checked it.
"""

import asyncio
import errno
import logging
from collections.abc import Mapping
from urllib.parse import unquote

import msgspec
from aiohttp import web

from steppe.api.http.call import ONE_WRITE_BYTES, AgentIdentity, Call, Encoded
from steppe.api.http.load import LoadShedder
from steppe.api.http.parameters import read_body
from steppe.api.http.routing import Route, Router
from steppe.api.http.sharing import AlreadyAnswered, SharedReads
from steppe.api.http.unserved import why_unserved
from steppe.api.http.workload import admit_from_task
from steppe.history.service import History
from steppe.link.messages import LINK_PATH
from steppe.link.task_api import TASK_API_HEADER
from steppe.model.errors import Conflict, Forbidden, Invalid, NotFound, Overloaded, Refusal, Unavailable, did_you_mean
from steppe.model.permissions import CAPABILITIES
from steppe.server.server import Server

MAX_BODY_BYTES = 16 << 20
_PUBLIC_BODY_BYTES = 1 << 20
_BODY_SECONDS = 30
_STATUSES = {Invalid: 400, Forbidden: 403, NotFound: 404, Conflict: 409, Overloaded: 429, Unavailable: 503}
_TEXT = {"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}
_log = logging.getLogger(__name__)
_encode = msgspec.json.Encoder().encode


class Dispatcher:
    def __init__(
        self, router: Router, server: Server, history: History, identity: AgentIdentity, load: LoadShedder
    ) -> None:
        self.identity = identity
        self._router, self._server, self._history = router, server, history
        self._load, self._reads = load, SharedReads()

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        found = self._router.find(request.method, path)
        if isinstance(found, list):
            return self._no_route(request.method, path, found)
        route, placeholders = found
        call = Call(request, self._server, self._history, self.identity, self._load, self._reads, route.needs)
        counts = path != LINK_PATH
        self._load.requests += counts
        try:
            try:
                if counts:
                    self._load.admit()
                self._check(call)
                arguments = route.arguments(placeholders, call.query)
                if call.query and "at" in call.query:
                    await _go_back(call, route, placeholders)
                if route.body:
                    limit = _PUBLIC_BODY_BYTES if route.needs == "public" else MAX_BODY_BYTES
                    arguments["body"] = read_body(await read_bytes(request, limit), route.body)
                try:
                    result = await route.handler(call, **arguments)
                except AlreadyAnswered as shared:
                    call.waive_scope_check()  # the first of the equal calls has made it
                    call.headers |= shared.answer.headers
                    result = Encoded(shared.answer.pieces.copy())
                call.confirm_scope_checked()
                if call.stream is not None:
                    return call.stream
                body = result if isinstance(result, Encoded) else Encoded([_encode(result)])
            finally:
                if call.has_seen_state and call.stream is None:
                    await call.wait_durable()
            return await _answer(call, body)
        except Refusal as refusal:
            return _refuse(call, status_of(refusal), str(refusal))
        except ConnectionError:
            return _refuse(call, 400, "The connection was lost.")
        except Exception as error:
            _log.exception("%s %s failed", request.method, route.path)
            if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
                return _refuse(call, 503, "The server is out of file descriptors. Try again, or raise its limit.")
            return _refuse(call, 500, "The server met a fault of its own. Its log has the cause; please report it.")
        finally:
            self._load.requests -= counts
            call.close()

    def _check(self, call: Call) -> None:
        if TASK_API_HEADER in call.request.headers:
            call.caller = admit_from_task(call.request, call.caller, has_acls=self._server.settings.acl)
        call.require(permission="any" if call.needs in CAPABILITIES else call.needs)  # the handler names the scope
        if call.query:
            region = call.query.get("region")
            if region and region not in (self._server.region, "global"):
                raise Invalid(f'No path to region "{region}": this cluster is region "{self._server.region}".')

    def _no_route(self, method: str, path: str, allowed: list[str]) -> web.Response:
        if allowed:
            text = f"Invalid method: {unquote(path)} takes {', '.join(allowed)}, not {method}."
            return web.Response(status=405, body=_bytes(text), headers=_TEXT | {"Allow": ", ".join(allowed)})
        if reason := why_unserved(path):
            return refusal_response(404, f"Steppe does not serve Nomad's {unquote(path)}. {reason}.")
        hint = did_you_mean(path[:200], {route.path for route in self._router.routes})
        text = f"There is no route {unquote(path)}.{hint} /v1/openapi.json lists them all."
        return web.Response(status=404, body=_bytes(text), headers=_TEXT)


async def _go_back(call: Call, route: Route, placeholders: Mapping[str, str]) -> None:
    if route.needs == "public" and not route.path.startswith("/v1/"):
        return  # such a page shows no state, and only passes the moment on in its links
    if route.past is None:
        raise Invalid(f'{call.request.method} {route.path} cannot answer for the past. Leave out "at".')
    asked = {name: unquote(text) for name, text in placeholders.items()}
    await call.go_back(call.moment(call.query["at"]), route.past, asked)


def status_of(refusal: Refusal) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(refusal, kind)), 400)


async def read_bytes(request: web.BaseRequest, limit: int) -> bytes:
    pieces, size = [], limit + 1 if (request.content_length or 0) > limit else 0
    try:
        while size <= limit and not request.content.at_eof():
            if not (piece := request.content.read_nowait()):
                async with asyncio.timeout(_BODY_SECONDS):
                    piece = await request.content.readany()
            pieces.append(piece)
            size += len(piece)
    except TimeoutError:
        raise Invalid(f"The request's body stopped arriving for {_BODY_SECONDS} seconds.") from None
    except web.RequestPayloadError as error:
        raise Invalid(f"The request's body could not be read: {error}") from None
    if size > limit:
        raise Invalid(f"The request's body is over the limit of {limit >> 20} MiB. Send less.")
    return b"".join(pieces)


def _headers(call: Call) -> dict[str, str]:
    headers = call.headers
    if call.has_seen_state:
        headers["X-Nomad-Index"] = str(call.index or call.state.index)
        is_known, seconds = call.leader_contact
        headers["X-Nomad-KnownLeader"] = "true" if is_known else "false"
        headers["X-Nomad-LastContact"] = f"{seconds * 1000:.0f}"
        if call.past:
            headers["X-Steppe-At-Index"] = str(call.past.index)
        elif call.state.settings.broker_paused:
            headers["X-Steppe-Broker-Paused"] = "true"
    return headers


async def _answer(call: Call, body: Encoded) -> web.StreamResponse:
    headers = _headers(call)
    headers["Content-Type"] = body.content_type
    size = sum(map(len, body.pieces))
    if size <= ONE_WRITE_BYTES:
        return web.Response(status=call.status, body=b"".join(body.pieces), headers=headers)
    stream = call.stream = web.StreamResponse(status=call.status, headers=headers)
    stream.content_length = size
    await stream.prepare(call.request)
    body.pieces.reverse()
    while body.pieces:
        await stream.write(body.pieces.pop())
    return stream


def _refuse(call: Call, status: int, text: str) -> web.StreamResponse:
    if call.stream is None:
        # A leadership that has ended may have applied entries that never became durable, so show no state.
        return refusal_response(status, text, _headers(call) if status != 503 else {})
    if call.request.transport:
        call.request.transport.close()  # a body that ends properly would pass for a whole one
    return call.stream


def refusal_response(status: int, text: str, headers: Mapping[str, str] = {}) -> web.Response:
    later = {"Retry-After": "1"} if status in (429, 503) else {}
    return web.Response(status=status, body=_bytes(text), headers={**headers, **later, **_TEXT})


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
