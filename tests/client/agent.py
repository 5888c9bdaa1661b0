"""A real development agent, and small jobs for it to run."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import steppe


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def reserved_port():
    """For a server that binds with SO_REUSEADDR. The port is left in TIME_WAIT, so no other socket is given it."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def eventually(condition, seconds=60):
    """The first true result of `condition`."""
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.05)
    return result


@contextmanager
def dev_agent(folder):
    """Its address, once its node is ready."""
    port = free_port()
    address, log = f"http://127.0.0.1:{port}", folder / "agent.log"
    words = [sys.executable, "-m", "steppe", "agent", "--dev", "--port", str(port), "--data-dir", str(folder / "data")]
    with log.open("w") as output:
        agent = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def ready():
        assert agent.poll() is None, log.read_text()
        try:
            with steppe.connect(address) as cluster:
                return any(node["Status"] == "ready" for node in cluster.request("GET", "/v1/nodes"))
        except steppe.Unavailable:
            return False

    try:
        eventually(ready)
        yield address
    finally:
        agent.terminate()
        agent.wait()


def job_text(name, script, *, kind="batch", count=1, cpu=10, job="", group="", task=""):
    """A job that runs a shell script, and that is neither restarted nor rescheduled unless `group` says so."""
    if "reschedule" not in group:
        group += "\nreschedule {\n attempts = 0\n unlimited = false\n}"
    if kind == "service" and "update" not in group:
        group += '\nupdate {\n min_healthy_time = "10ms"\n max_parallel = 4\n}'
    return f"""
job "{name}" {{
  type = "{kind}"
  {job}
  group "main" {{
    count = {count}
    restart {{
      attempts = 0
    }}
    {group}
    task "work" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", {json.dumps(script)}]
      }}
      resources {{
        cpu    = {cpu}
        memory = 32
      }}
      {task}
    }}
  }}
}}
"""
