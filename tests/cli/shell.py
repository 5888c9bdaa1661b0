"""The real command, run in a pipe or on a terminal."""

import json
import os
import pty
import re
import select
import subprocess
import sys
import termios
from contextlib import contextmanager

from tests.client.agent import job_text

COMMAND = (sys.executable, "-m", "steppe")


class Shell:
    def __init__(self, address, folder):
        self.address = address
        self.folder = folder

    def __call__(self, *words, status=0, input="", **environment):
        with self.start(*words, stdin=subprocess.PIPE, **environment) as process:
            stdout, stderr = process.communicate(input)
        assert "Traceback" not in stderr, stderr
        assert process.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(words, status, stdout, stderr)

    def json(self, *words):
        return json.loads(self(*words, "-json").stdout)

    @contextmanager
    def start(self, *words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **environment):
        environment = {**os.environ, "STEPPE_ADDR": self.address, **environment}
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        with subprocess.Popen([*COMMAND, *words], cwd=self.folder, env=environment, text=True, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def on_terminal(self, *words):
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (33, 111))
        try:
            with self.start(*words, stdin=theirs, stdout=theirs, stderr=theirs, TERM="xterm") as process:
                yield Terminal(process, ours, theirs)
        finally:
            os.close(ours)
            os.close(theirs)

    def complete(self, line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        result = self(_STEPPE_COMPLETE="bash_complete", **words)
        assert result.stderr == ""
        return [each.partition(",")[2] for each in result.stdout.split()]

    def file(self, name, script, **settings):
        """Write a job file, and return its name."""
        (self.folder / "job.hcl").write_text(job_text(name, script, **settings))
        return "job.hcl"

    def service(self, name, script="exec sleep 600", **settings):
        """Run a service, and return the id of one of its allocations."""
        self("run", self.file(name, script, kind="service", **settings))
        return self.running(name)[0]["ID"]

    def running(self, job):
        entries = self.json("job", "allocs", job)
        return [each for each in entries if (each["ClientStatus"], each["DesiredStatus"]) == ("running", "run")]


class Terminal:
    def __init__(self, process, ours, theirs):
        self.process = process
        self.device = theirs
        self.screen = ""
        self._ours = ours

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def expect(self, text):
        while text not in self.screen:
            assert select.select([self._ours], [], [], 60)[0], self.screen
            self.screen += os.read(self._ours, 65536).decode(errors="replace")


def read_until(stream, text):
    seen = ""
    while text not in seen:
        line = stream.readline()
        assert line, seen
        seen += line
    return seen


def row(output, start):
    """The cells of the table row that begins so."""
    return re.split(r" {2,}", next(line for line in output.splitlines() if line.startswith(start)))


def field(output, name):
    return re.search(rf"^{name} += (.*)$", output, re.MULTILINE)[1]
