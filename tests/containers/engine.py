"""Podman, with an image made of BusyBox, and a registry on loopback that wants a password."""

import os
import shutil
import socket
import subprocess
import tarfile

import bcrypt

from tests.client.agent import eventually, free_port

IMAGE = "localhost/busybox:1"
USER, PASSWORD = "puller", "sesame"
_CONTAINERS_CONF = """
[containers]
log_driver = "k8s-file"
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_backend = "netavark"
"""


def _listens(family, address):
    with socket.socket(family) as probe:
        return probe.connect_ex(address) == 0


class Engine:
    def __init__(self, folder):
        self.folder, self.socket, self.registry = folder, "/run/engine.sock", f"localhost:{free_port()}"
        (folder / "containers.conf").write_text(_CONTAINERS_CONF)
        (folder / "registries.conf").write_text(f'[[registry]]\nlocation = "{self.registry}"\ninsecure = true\n')
        self._environment = os.environ | {
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
        }
        self._podman = ["podman", "--root=/var/lib/engine", "--runroot=/run/engine", "--tmpdir=/run/engine-tmp"]
        self._service = self._registry = None

    def podman(self, *words):
        done = subprocess.run([*self._podman, *words], env=self._environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def containers(self):
        return sorted(self.podman("ps", "--all", "--format={{.Names}}").split())

    def start(self):
        words = [*self._podman, "system", "service", "--time=0", f"unix://{self.socket}"]
        with (self.folder / "podman.log").open("a") as log:
            # Podman leaves a file named "oom" in its working folder when it kills for memory.
            self._service = subprocess.Popen(words, cwd=self.folder, env=self._environment, stdout=log, stderr=log)
        eventually(lambda: _listens(socket.AF_UNIX, self.socket))

    def stop(self):
        self._service.kill()
        self._service.wait()

    def make_image(self):
        root = self.folder / "image"
        for name in ("bin", "tmp", "etc"):
            (root / name).mkdir(parents=True)
        shutil.copy(shutil.which("busybox"), root / "bin")
        for name in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
            (root / "bin" / name).symlink_to("busybox")
        with tarfile.open(self.folder / "image.tar", "w") as archive:
            archive.add(root, ".")
        self.podman("import", self.folder / "image.tar", IMAGE)

    def publish(self, name):
        """Put the image in the registry alone. Returns its name there."""
        if self._registry is None:
            (self.folder / "users").write_text(f"{USER}:{bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()}")
            port = int(self.registry.partition(":")[2])
            (self.folder / "registry.yml").write_text(
                f"version: 0.1\nhttp: {{addr: '127.0.0.1:{port}'}}\n"
                f"storage: {{filesystem: {{rootdirectory: {self.folder / 'registry'}}}}}\n"
                f"auth: {{htpasswd: {{realm: test, path: {self.folder / 'users'}}}}}\n"
            )
            words = ["docker-registry", "serve", self.folder / "registry.yml"]
            self._registry = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            eventually(lambda: _listens(socket.AF_INET, ("127.0.0.1", port)))
        self.podman("push", f"--creds={USER}:{PASSWORD}", IMAGE, f"{self.registry}/{name}")
        return f"{self.registry}/{name}"

    def close(self):
        self.podman("rm", "--all", "--force", "--time=0")
        self.stop()
        if self._registry:
            self._registry.kill()
            self._registry.wait()
