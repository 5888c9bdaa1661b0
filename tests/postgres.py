"""A real PostgreSQL of the tests' own, on free loopback ports and in a temporary folder.

with Postgres(standby=True, tls=True, password="secret") as postgres:
    url = postgres.new_database()
"""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest

from steppe.journal.url import parse_store
from tests.certificates import Authority
from tests.client.agent import eventually, reserved_port

USER = "steppe"  # owns its databases, and is no superuser
_ADMINISTRATOR = "postgres"


def _programs():
    """Debian keeps the server's programs off the PATH."""
    found = [Path(each).resolve() for each in filter(None, [shutil.which("initdb")])]
    found += sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    if not found:
        pytest.skip("needs PostgreSQL's server (Debian: postgresql)")
    return found[0].parent


def _account():
    """PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _hand_over(*paths):
    if account := _account():
        for path in paths:
            os.chown(path, account["user"], account["group"])


def _options(folder):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    return {"cwd": folder, "env": environment | {"HOME": str(folder)}, "stdin": subprocess.DEVNULL, **_account()}


def _run(folder, program, *words):
    done = subprocess.run([_programs() / program, *map(str, words)], capture_output=True, text=True, **_options(folder))
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def _signal_all(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Instance:
    """One server. The tests administer it through its Unix socket."""

    def __init__(self, folder, name):
        self.port, self.data = reserved_port(), folder / name
        self.login = ("-h", folder, "-p", self.port, "-U", _ADMINISTRATOR)
        self._folder, self._log = folder, folder / f"{name}.log"
        self._process = None

    def start(self):
        words = [_programs() / "postgres", "-D", self.data, "-p", str(self.port), "-k", self._folder]
        with self._log.open("a") as log:
            self._process = subprocess.Popen(words, stdout=log, stderr=log, **_options(self._folder))
        eventually(self._is_ready)

    def sql(self, statement, database="postgres"):
        return _run(self._folder, "psql", *self.login, "-d", database, "-XAtqc", statement)

    def kill(self):
        """As if its machine had died."""
        if self._process and self._process.poll() is None:
            self._process.send_signal(signal.SIGSTOP)  # so that it starts no more children
            children = psutil.Process(self._process.pid).children()
            _signal_all(children, signal.SIGKILL)
            self._process.kill()
            self._process.wait()
            eventually(lambda: not any(map(_is_alive, children)))

    def stop(self):
        """At once, but unlike `kill` it leaves no shared memory behind."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    @contextlib.contextmanager
    def frozen(self):
        """Its kernel still accepts connections, and nothing answers."""
        self._process.send_signal(signal.SIGSTOP)
        everyone = [leader := psutil.Process(self._process.pid), *leader.children()]
        try:
            _signal_all(everyone, signal.SIGSTOP)
            yield
        finally:
            _signal_all(everyone, signal.SIGCONT)

    def promote(self):
        assert self.sql("SELECT pg_promote()") == "t"

    def _is_ready(self):
        assert self._process.poll() is None, self._log.read_text()
        words = [_programs() / "pg_isready", "-q", *map(str, self.login)]
        return subprocess.run(words, **_options(self._folder)).returncode == 0


class Postgres:
    """With `standby`, each commit waits for that. With `tls` or `password`, nothing less is let in."""

    def __init__(self, *, standby=False, tls=False, password=None):
        self._has_standby, self._has_tls, self.password = standby, tls, password
        self._numbers = itertools.count(1)
        self.standby = self.authority = None

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            # Not one of pytest's folders, which only their owner may enter.
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pg-")))
            _hand_over(self.folder)
            self.primary = Instance(self.folder, "primary")
            stack.callback(self.primary.stop)
            self._start_primary()
            if self._has_standby:
                self.standby = Instance(self.folder, "standby")
                stack.callback(self.standby.stop)
                self._start_standby()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def new_database(self):
        """The URL of an empty one."""
        name = f"db{next(self._numbers)}"
        self.primary.sql(f"CREATE DATABASE {name} OWNER {USER}")
        return self.url(name)

    def url(self, database):
        hosts = ",".join(f"127.0.0.1:{each.port}" for each in (self.primary, self.standby) if each)
        login = f"{USER}:{quote(self.password, safe='')}" if self.password else USER
        tls = f"verify-full&sslrootcert={self.authority.certificate}" if self.authority else "disable"
        return f"postgresql://{login}@{hosts}/{database}?sslmode={tls}"

    def _start_primary(self):
        data = self.primary.data
        _run(self.folder, "initdb", "-D", data, "-U", _ADMINISTRATOR, "-E", "UTF8", "--locale=C", "--no-sync")
        settings = {"listen_addresses": "127.0.0.1", "shared_buffers": "32MB", "dynamic_shared_memory_type": "mmap"}
        if self._has_tls:
            self.authority = Authority(self.folder)
            issued = self.authority.issue("postgres")
            _hand_over(*issued)
            settings |= {"ssl": "on", "ssl_cert_file": issued.certificate, "ssl_key_file": issued.key}
        with (data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        kind, method = "hostssl" if self._has_tls else "host", "scram-sha-256" if self.password else "trust"
        rules = ["local all all trust", "local replication all trust", f"{kind} all {USER} 127.0.0.1/32 {method}"]
        (data / "pg_hba.conf").write_text("\n".join(rules) + "\n")
        self.primary.start()
        self.primary.sql(f"CREATE ROLE {USER} LOGIN" + (f" PASSWORD $p${self.password}$p$" if self.password else ""))

    def _start_standby(self):
        primary = self.primary
        _run(self.folder, "pg_basebackup", *primary.login, "-D", self.standby.data, "-R", "-c", "fast", "--no-sync")
        self.standby.start()
        primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.sql("SELECT pg_reload_conf()")
        eventually(lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync")


@contextlib.contextmanager
def pgbouncer(postgres, pool_mode="transaction"):
    """A real PgBouncer before the primary. Yields a function from a database's URL to its URL through the pooler."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("needs pgbouncer")
    port = reserved_port()
    users, settings = (postgres.folder / f"pgbouncer-{port}.{ending}" for ending in ("users", "ini"))
    users.write_text(f'"{USER}" "{postgres.password or ""}"\n')
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.primary.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\npool_mode = {pool_mode}\n"
        f"auth_type = trust\nauth_file = {users}\nserver_tls_sslmode = prefer\nserver_round_robin = 1\n"
    )

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-q", settings], **_options(postgres.folder)) as process:
        try:
            eventually(listens)
            yield lambda url: f"postgresql://{USER}@127.0.0.1:{port}/{parse_store(url).path}?sslmode=disable"
        finally:
            process.kill()


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
