"""Keeping pages of other sites out. A browser sends their requests too, and can reach an agent that nobody else can."""

import ipaddress
from collections.abc import Callable, Collection
from urllib.parse import urlsplit

from aiohttp import web


class BrowserGuard:
    def __init__(self, names: Callable[[], Collection[str]], *, has_tls: bool) -> None:
        """`names` are those that this cluster's servers are known to go by."""
        self._names, self._has_tls = names, has_tls
        self._last_good_host = ""

    def objection(self, request: web.BaseRequest) -> str:
        headers = request.headers
        host, origin = headers.get("Host", ""), headers.get("Origin")
        if host != self._last_good_host:
            if not (self._has_tls or self._is_ours(host)):  # with TLS, the certificate shows whose name it is
                return (
                    f'This agent does not answer to the name "{host[:100]}", which a stranger may have pointed at it. '
                    "If the name is yours, list it in `allowed_hosts` in the agent's configuration."
                )
            self._last_good_host = host
        is_foreign = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        is_a_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
        if (is_foreign and not is_a_link) or (
            origin is not None and origin.partition("://")[2].lower() != host.lower()
        ):
            return "A page of another site may not use this agent. Behind a proxy, have it pass on the Host header."
        return ""

    def _is_ours(self, host: str) -> bool:
        """Nobody outside can own an address, or a name without a dot."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return "." not in name or name.endswith(".localhost") or name in self._names()
        return True
