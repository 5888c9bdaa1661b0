"""The outside programs that the suite uses. A test that needs one that is missing is skipped."""

import functools
import shutil
import subprocess
from pathlib import Path

import pytest

PEER = Path(__file__).resolve().parents[2] / "tools" / "nomad-peer"


@functools.cache
def find_nomad():
    """The real binary, installed on first use; None if it is absent and there is no micromamba to fetch it."""
    found = subprocess.run([PEER, "path"], capture_output=True, text=True)
    if found.returncode == 0:
        return found.stdout.strip()
    if shutil.which("micromamba") is None:
        return None
    raise RuntimeError(f"{PEER} could not install Nomad:\n{found.stderr}")


def nomad_binary():
    return find_nomad() or pytest.skip("needs the nomad CLI, which is fetched with micromamba; install micromamba")


def program(name):
    return shutil.which(name) or pytest.skip(f"needs the program {name}")
