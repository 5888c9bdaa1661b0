"""Steppe runs a job when installed as a user would install it: outside the checkout, with only its dependencies."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.conformance.harness import eventually, free_port
from tests.conformance.programs import program

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONPATH", "VIRTUAL_ENV") and not name.startswith(("STEPPE_", "NOMAD_"))
}

pytestmark = pytest.mark.timeout(900)  # it downloads every dependency


def run(*command, cwd, **settings):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built_wheel(folder):
    """Built by way of a source archive, so that a file missing from either is noticed."""
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT, cwd=folder)
    (wheel,) = (folder / "dist").glob("*.whl")
    return wheel


def git_url(_folder):
    program("git")
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_steppe_runs_a_job(source, tmp_path):
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", programs.parent, cwd=tmp_path)
    run(programs / "pip", "install", "-c", ROOT / "constraints.txt", source(tmp_path), cwd=tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    port = free_port()
    address = f"http://127.0.0.1:{port}"
    command = [programs / "steppe", "agent", "--dev", "--port", str(port), "--data-dir", tmp_path / "data"]
    agent = subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, stdin=subprocess.DEVNULL)

    def ready_or_dead():
        return agent.poll() is not None or httpx.get(f"{address}/v1/status/leader", trust_env=False).is_success

    try:
        eventually(ready_or_dead, timeout=60)
        assert agent.poll() is None, "the agent exited"
        assert "There are no jobs yet" in httpx.get(f"{address}/ui/", trust_env=False, timeout=60).text
        follow = [programs / "steppe", "job", "run", "-follow", "examples/hello.nomad.hcl"]
        assert "Hello from hello.greeter[0] on " in run(*follow, cwd=tmp_path, STEPPE_ADDR=address)
    finally:
        agent.terminate()
        try:
            agent.wait(30)
        finally:
            agent.kill()
