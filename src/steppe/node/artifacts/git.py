"""Cloning a repository, with nothing of the agent's own settings and no transport that reaches the node's files."""

import asyncio
import base64
import binascii
import contextlib
import os
import re
import shlex
import signal
from pathlib import Path

from steppe.jobspec.sources import Clone
from steppe.model.errors import Invalid, Unavailable

_INHERITED = ("PATH", "http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE")
_WEIGH_SECONDS = 1.0


async def clone(source: Clone, target: Path, scratch: Path, most_bytes: int, *, insecure: bool) -> None:
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
        "HOME": str(scratch),
        "GIT_ALLOW_PROTOCOL": "http:https:ssh:git",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_SSH_COMMAND": shlex.join(["ssh", "-o", "BatchMode=yes", *_identity(source, scratch)]),
    }
    environment |= {"GIT_SSL_NO_VERIFY": "1"} if insecure else {}
    shallow = [f"--depth={source.depth}", *([f"--branch={source.ref}"] if source.ref else [])] if source.depth else []
    await _git(["clone", "--quiet", *shallow, "--", source.url, "."], target, environment, most_bytes)
    if source.ref and not source.depth:
        await _git(["checkout", "--quiet", source.ref, "--"], target, environment, most_bytes)
    await _git(["submodule", "--quiet", "update", "--init", "--recursive"], target, environment, most_bytes)


def _identity(source: Clone, scratch: Path) -> list[str]:
    if not source.ssh_key:
        return []
    (key := scratch / "key").touch(0o600)
    try:
        key.write_bytes(base64.b64decode(source.ssh_key))
    except (binascii.Error, ValueError):
        raise Invalid("`sshkey` must be a private key in base64.") from None
    return ["-o", "IdentitiesOnly=yes", "-i", str(key)]


async def _git(words: list[str], folder: Path, environment: dict[str, str], most_bytes: int) -> None:
    pipe, nothing = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    try:
        process = await asyncio.create_subprocess_exec(
            "git",
            *words,
            cwd=folder,
            env=environment,
            stdin=nothing,
            stdout=nothing,
            stderr=pipe,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise Invalid("This node has no `git`. Install it, or fetch an archive over https.") from None
    output = asyncio.ensure_future(process.communicate())
    try:
        while not output.done():
            await asyncio.wait([output], timeout=_WEIGH_SECONDS)
            if 0 < most_bytes < await asyncio.to_thread(_weigh, folder):
                raise Invalid(f"The repository is over this node's `http_max_size` of {most_bytes:,} bytes.")
    finally:
        if not output.done():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await output
    if process.returncode:
        complaint = re.sub(r"://[^/\s]*@", "://", output.result()[1].decode(errors="replace"))
        raise Unavailable(f"git {words[0]} failed: {' '.join(complaint.split())[-500:]}")


def _weigh(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                size += Path(parent, name).lstat().st_size
    return size
