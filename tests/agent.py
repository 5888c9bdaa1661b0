"""A real agent that can be killed and started again."""

import json
import os
import signal
import socket
import subprocess
import urllib.request

import psutil

import steppe
from tests.cli.shell import COMMAND, Shell
from tests.client.agent import eventually, reserved_port


class Agent:
    def __init__(self, folder, command=COMMAND):
        folder.mkdir(exist_ok=True)
        self.folder, self.port, self.command = folder, reserved_port(), command
        self.address, self.data = f"http://127.0.0.1:{self.port}", folder / "data" / "server"
        self.cluster, self.cli = steppe.connect(self.address), Shell(self.address, folder)
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cluster.close()
        self.stop()

    def launch(self, *flags, role="--dev", history="", settings="", **environment):
        """`history` is the inside of the configuration's block, and `settings` any others."""
        config, log = self.folder / "agent.hcl", self.folder / "agent.log"
        config.write_text(f"history {{\n{history}\n}}\n{settings}\n")
        words = [role, "--port", str(self.port), "--data-dir", self.data.parent, "--config", config, *flags]
        with log.open("a") as output:
            self.process = subprocess.Popen(
                [*self.command, "agent", *words],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | environment,
            )
        return self

    def start(self, *flags, **options):
        return self.launch(*flags, **options).ready()

    def ready(self):
        def is_ready():
            assert self.process.poll() is None, self.log
            try:
                return self.get("/v1/status/leader")
            except steppe.Unavailable:
                return False

        eventually(is_ready)
        return self

    @property
    def log(self):
        return (self.folder / "agent.log").read_text()

    def stop(self):
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def feeders(self):
        children = psutil.Process(self.process.pid).children()
        return [each for each in children if is_alive(each) and "steppe.history.feed.child" in each.cmdline()]

    def get(self, path, **params):
        return self.cluster.request("GET", path, **params)

    def send_raw(self, text):
        """The start of the answer, which is all of a short one."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            connection.sendall(text.encode())
            return connection.recv(65536).decode(errors="replace")

    def put_namespace(self, name, **fields):
        """A change that causes no other. Returns its index."""
        return self.cluster.request("PUT", f"/v1/namespace/{name}", fields)["Index"]

    def gauge(self, name):
        return next(each["Value"] for each in self.get("/v1/metrics")["Gauges"] if each["Name"] == name)

    @property
    def index(self):
        return int(self.get("/v1/agent/self")["stats"]["journal"]["applied_index"])

    def frames(self, query):
        """The stream as Nomad's clients read it, up to the present."""
        with urllib.request.urlopen(f"{self.address}/v1/event/stream?follow=false&{query}") as answer:
            return [json.loads(line) for line in answer]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def take_until(events, is_last):
    taken = []
    for event in events:
        taken.append(event)
        if is_last(event):
            return taken
    raise AssertionError(f"it ended after {taken}")
