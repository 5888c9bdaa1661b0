"""A real node under a steady load, and the promises that must hold for it whatever happens to the servers."""

import contextlib
import itertools
import threading
import time
from collections import Counter

import steppe
from steppe.state.reading import FIRST_INDEX
from tests.agent import Agent
from tests.client.agent import eventually, job_text

NODE_SETTINGS = """
plugin "raw_exec" {
  config { enabled = true }
}
"""


class Load:
    """Each task adds a line to one file when it starts. A write that fails is not sent again."""

    def __init__(self, folder, servers):
        self.addresses = ",".join(each.address for each in servers)
        self.cluster = steppe.connect(self.addresses)
        self.confirmed, self.refusals = [], []
        self._starts, self._node = folder / "starts", Agent(folder / "node")
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._submit, daemon=True)

    def __enter__(self):
        self._starts.touch()
        self._node.launch("--servers", self.addresses, role="--client", settings=NODE_SETTINGS)
        # It ends with the test's folder of starts, so that nothing is left running after a failure.
        script = f"echo service >> {self._starts}; while [ -e {self._starts} ]; do sleep 0.2; done"
        self.cluster.run(job_text("service", script, kind="service"))
        eventually(lambda: self.starts["service"])
        self._thread.start()
        self.await_progress()
        return self

    def __exit__(self, *_):
        self._is_over.set()
        self._node.stop()
        self._starts.unlink()
        self.cluster.close()

    @property
    def starts(self):
        return Counter(self._starts.read_text().split())

    def await_progress(self, jobs=5):
        goal = len(self.confirmed) + jobs
        eventually(lambda: len(self.confirmed) >= goal)

    def check(self, *keepers):
        """`keepers` are the servers whose history must be whole."""
        self.await_progress()
        self._is_over.set()
        self._thread.join()

        def settled_jobs():
            with contextlib.suppress(steppe.Unavailable):
                jobs = self.cluster.request("GET", "/v1/jobs", prefix="batch-")
                return all(each["Status"] == "dead" for each in jobs) and {each["ID"] for each in jobs}

        stored = eventually(settled_jobs)
        assert set(self.confirmed) <= stored, "a confirmed write was lost"
        assert self.starts == dict.fromkeys(["service", *stored], 1)
        statuses = Counter(each["ClientStatus"] for each in self.cluster.request("GET", "/v1/allocations"))
        assert statuses == {"running": 1, "complete": len(stored)}
        latest = max(_index_once_rebuilt(server) for server in keepers)
        for server in keepers:
            _check_history(server, stored, latest)

    def _submit(self):
        for number in itertools.count():
            name = f"batch-{number}"
            try:
                self.cluster.run(job_text(name, f"echo {name} >> {self._starts}"))
                self.confirmed.append(name)
            except steppe.Unavailable as refusal:
                self.refusals.append(str(refusal))
            if self._is_over.is_set():
                return
            time.sleep(0.05)


def _index_once_rebuilt(server):
    """A deposed leader forwards requests before it has a state of its own again."""

    def index():
        with contextlib.suppress(steppe.Unavailable):
            return server.index

    return eventually(index)


def _check_history(server, jobs, latest):
    def has_caught_up():
        with contextlib.suppress(steppe.Unavailable):  # until it next tries a store that was away
            return server.get("/v1/history/status", stale=True)["LastIndex"] >= latest

    eventually(has_caught_up)
    assert server.get("/v1/history/status", stale=True)["Gaps"] == []
    events = server.get("/v1/history/events", stale=True)
    assert max(Counter((each["Index"], each["Topic"], each["Key"]) for each in events).values()) == 1
    times = [each["Time"] for each in events if each["Index"] > FIRST_INDEX]
    assert times == sorted(times)
    submitted = Counter(each["Key"] for each in events if each["Type"] == "JobRegistered")
    assert submitted == dict.fromkeys(["service", *jobs], 1)
    last_states = {each["Key"]: each["State"] for each in events if each["Topic"] == "Allocation"}
    assert Counter(each["ClientStatus"] for each in last_states.values()) == {"running": 1, "complete": len(jobs)}
