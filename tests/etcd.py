"""A real etcd cluster of the tests' own, on free loopback ports and in a temporary folder.

with Etcd(members=3, tls=True, password="secret") as etcd:
    url = etcd.new_database()
"""

import contextlib
import itertools
import json
import os
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

from tests.certificates import Authority
from tests.client.agent import eventually, reserved_port
from tests.conformance.programs import program

USER = "steppe"  # may use the keys under /db, and no others
_ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.upper().startswith(("ETCD", "HTTP"))}


class Member:
    def __init__(self, folder, name, scheme):
        self.name, self.port = name, reserved_port()
        self.url, self.peer_url = f"{scheme}://127.0.0.1:{self.port}", f"http://127.0.0.1:{reserved_port()}"
        self.options = []
        self.process = None
        self._folder = folder

    def start(self):
        words = [program("etcd"), "--name", self.name, "--data-dir", self._folder / self.name, *self.options]
        words += ["--listen-client-urls", self.url, "--advertise-client-urls", self.url]
        words += ["--listen-peer-urls", self.peer_url, "--initial-advertise-peer-urls", self.peer_url]
        self._launch(words)

    def start_from_file(self, **settings):
        """Beside a file, etcd reads no flag, and has other defaults."""
        places = {"listen-client-urls": self.url, "advertise-client-urls": self.url, "listen-peer-urls": self.peer_url}
        path = self._folder / f"{self.name}.yaml"
        path.write_text(
            json.dumps({"name": self.name, "data-dir": str(self._folder / self.name), **places, **settings})
        )
        self._launch([program("etcd"), "--config-file", path])

    def _launch(self, words):
        with (self._folder / f"{self.name}.log").open("a") as log:
            self.process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=_ENVIRONMENT)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Etcd:
    """With `tls` a client needs a certificate too. `options` go to each member."""

    def __init__(self, members=1, *, tls=False, password=None, options=()):
        self._size, self._has_tls, self.password, self._options = members, tls, password, options
        self._numbers = itertools.count(1)
        self._login, self._query = [], ""

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="etcd-")))
            scheme = "https" if self._has_tls else "http"
            self.members = [Member(self.folder, f"member{number}", scheme) for number in range(self._size)]
            peers = ",".join(f"{each.name}={each.peer_url}" for each in self.members)
            options = [*self._options, *self._secure(), "--initial-cluster", peers, "--bcrypt-cost", "4"]
            for member in self.members:
                member.options = options
                stack.callback(member.kill)
                member.start()
            self.await_health()
            if self.password:
                self._require_password()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def await_health(self):
        eventually(lambda: self._control("endpoint", "health").returncode == 0)

    def new_database(self):
        """The URL of a prefix that has no keys."""
        hosts = ",".join(f"127.0.0.1:{each.port}" for each in self.members)
        login = f"{USER}:{quote(self.password, safe='')}@" if self.password else ""
        return f"etcd://{login}{hosts}/db{next(self._numbers)}{self._query}"

    def control(self, *words, text=""):
        done = self._control(*words, text=text)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def leader(self):
        rows = [line.split(", ") for line in self._control("endpoint", "status").stdout.splitlines()]
        return next(member for member in self.members for row in rows if row[0] == member.url and row[4] == "true")

    def _control(self, *words, text=""):
        endpoints = ",".join(each.url for each in self.members if each.process.poll() is None)
        command = [program("etcdctl"), "--endpoints", endpoints, *self._login, *words]
        return subprocess.run(
            command, input=text, capture_output=True, text=True, env=_ENVIRONMENT | {"ETCDCTL_API": "3"}
        )

    def _secure(self):
        if not self._has_tls:
            return []
        self.authority = Authority(self.folder)
        trusted, own, client = (
            self.authority.certificate,
            self.authority.issue("etcd"),
            self.authority.issue("client", ""),
        )
        self._login = ["--cacert", trusted, "--cert", client.certificate, "--key", client.key]
        self._query = f"?cacert={trusted}&cert={client.certificate}&key={client.key}"
        return [
            "--cert-file",
            own.certificate,
            "--key-file",
            own.key,
            "--trusted-ca-file",
            trusted,
            "--client-cert-auth",
        ]

    def _require_password(self):
        for name, password in (("root", "root"), (USER, self.password)):
            self.control("user", "add", name, "--new-user-password", password)
            self.control("role", "add", name)
            self.control("user", "grant-role", name, name)
        self.control("role", "grant-permission", USER, "--prefix", "readwrite", "/db")
        self.control("auth", "enable")
        self._login += ["--user", "root:root"]
