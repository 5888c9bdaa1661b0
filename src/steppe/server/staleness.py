"""The requests that a standby may answer from its own state."""

from aiohttp import web

# These describe the server that is asked.
OWN_PATHS = frozenset(
    ("/v1/agent/health", "/v1/agent/members", "/v1/agent/self", "/v1/metrics", "/v1/regions", "/v1/status/peers")
)


def may_be_stale(request: web.BaseRequest) -> bool:
    """As in Nomad, `?stale` needs no value."""
    if request.method != "GET":
        return False
    return request.path in OWN_PATHS or request.query.get("stale", "false").lower() in ("", "1", "t", "true")
