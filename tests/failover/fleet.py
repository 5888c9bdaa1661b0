"""Three real servers on one store. Each reaches it through proxies of its own, so that it can be cut off."""

import contextlib

import steppe
from tests.agent import Agent
from tests.client.agent import eventually
from tests.proxy import through_proxies


class Fleet:
    def __init__(self, folder, url, size=3, history=""):
        self.servers = [Agent(folder / f"server{number}") for number in range(size)]
        self._stack, self._history = contextlib.ExitStack(), history
        self._routes = {server: through_proxies(url, self._stack) for server in self.servers}

    def __enter__(self):
        with self._stack as stack:
            for server in self.servers:
                stack.enter_context(server)
                self.launch(server)
            for server in self.servers:
                server.ready()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def launch(self, server):
        flags = ["--store", self._routes[server][0], "--node", server.folder.name]
        return server.launch(*flags, *(["--history", self._history] if self._history else []), role="--server")

    def proxies(self, server):
        return self._routes[server][1]

    def leader(self, besides=None):
        others = {each.address: each for each in self.servers if each is not besides}

        def find():
            with contextlib.suppress(steppe.Unavailable):
                return others.get("http://" + next(iter(others.values())).get("/v1/status/leader"))

        return eventually(find)

    def standbys(self):
        leader = self.leader()
        return [each for each in self.servers if each is not leader]
