"""Getting an image: from a registry, with whatever credentials there are, or from a file of the task's."""

import asyncio
import base64
import binascii
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from weakref import WeakValueDictionary

import aiohttp

from steppe.drivers.docker import DockerSettings
from steppe.hcl.duration import format_duration, parse_duration
from steppe.model.base import SECOND
from steppe.model.errors import Invalid
from steppe.node.drivers.base import Launch, StartFailure
from steppe.node.drivers.docker.engine import Engine, EngineError, Json
from steppe.node.drivers.docker.pulled import PulledImages, image_id
from steppe.node.storage.confined import folder_within
from steppe.text import decode_text

_PROGRESS_SECONDS = 10.0
_HELPER_SECONDS = 30.0
_HUB = "docker.io"
_HUB_NAMES = ("index.docker.io", "registry-1.docker.io")


class Images:
    def __init__(self, engine: Engine, settings: DockerSettings, record: Path) -> None:
        self._engine, self._settings = engine, settings
        self._pulling: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._pulled = PulledImages(engine, record)

    async def provide(self, launch: Launch) -> None:
        config, image = launch.config, image_of(launch.config)
        if self._settings.remove_images:
            self._pulled.note_use(image, launch.allocation.id)
        async with self._pulling.setdefault(image, asyncio.Lock()):
            before = await image_id(self._engine, image)
            if config.get("load"):
                await self._load(launch, config["load"])
            elif before is None or config.get("force_pull") or _split(image)[1] == "latest":
                await self._update(launch, image, may_fail=before is not None and not config.get("force_pull"))
            else:
                return
            self._pulled.note_pull(image, before, await image_id(self._engine, image))

    async def remove_unused(self, is_live: Callable[[str], bool]) -> None:
        for image in await self._pulled.unused(is_live, self._settings.image_delay_ns / SECOND):
            if not (lock := self._pulling.setdefault(image, asyncio.Lock())).locked():
                async with lock:
                    await self._pulled.remove(image)

    async def pull_if_missing(self, image: str) -> None:
        if await self._engine.find(f"/images/{image}/json") is None:
            await self._pull(image, await self._credentials(image, {}), lambda _: None)

    async def _update(self, launch: Launch, image: str, *, may_fail: bool) -> None:
        timeout_ns = parse_duration(launch.config.get("image_pull_timeout") or "5m")
        launch.note("Downloading image")
        try:
            async with asyncio.timeout(timeout_ns / SECOND):
                return await self._pull(image, await self._credentials(image, launch.config), launch.note)
        except TimeoutError:
            problem = f"it took over {format_duration(timeout_ns)}. Raise `image_pull_timeout`"
        except EngineError as error:
            problem = str(error).rstrip(".")
        if not may_fail:
            raise StartFailure(f'Failed to pull "{image}": {problem}.', transient=True)
        return launch.note(f"Using the image that the node has, since the pull failed: {problem}.")

    async def _pull(self, image: str, credentials: Json, note: Callable[[str], None]) -> None:
        name, tag = _split(image)
        headers = {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(credentials).encode()).decode()}
        query = {"fromImage": name, "tag": tag}
        async with self._engine.open("POST", "/images/create", query, headers=headers if credentials else {}) as answer:
            await follow_progress(answer, note)

    async def _load(self, launch: Launch, name: str) -> None:
        steps = launch.folder.steps(launch.task.name, f"local/{name}")
        try:
            with folder_within(launch.folder.root, steps[:-1], create=False) as folder:
                descriptor = os.open(steps[-1], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            archive = os.fdopen(descriptor, "rb")
        except OSError as error:
            raise Invalid(
                f"Cannot read local/{name} for `load`: {error.strerror}. Fetch it with an artifact."
            ) from None
        with archive:
            headers = {"Content-Type": "application/x-tar"}
            async with self._engine.open("POST", "/images/load", {}, data=archive, headers=headers) as answer:
                await follow_progress(answer, launch.note)

    async def _credentials(self, image: str, config: Json) -> Json:
        registry = registry_of(image)
        for given in config.get("auth", ()):
            if given.get("username"):
                address = given.get("server_address") or registry
                return {"username": given["username"], "password": given.get("password", ""), "serveraddress": address}
        try:
            return await node_credentials(registry, self._settings.auth_file, self._settings.auth_helper)
        except (OSError, ValueError, AttributeError, KeyError, Invalid) as error:
            if config.get("auth_soft_fail"):
                return {}
            raise StartFailure(
                f"Cannot get the node's credentials for {registry}: {error}. To go on without, set `auth_soft_fail`."
            ) from None


def image_of(config: Json) -> str:
    image = str(config["image"]).removeprefix("https://")
    if {"", ".", ".."} & set(image.split("/")):
        raise Invalid(f'"{image}" is not the name of an image.')
    return image


def registry_of(image: str) -> str:
    first, slash, _ = image.partition("/")
    return first if slash and (first == "localhost" or set(first) & set(".:")) else _HUB


def _split(image: str) -> tuple[str, str]:
    """An image as its name, and its tag or digest."""
    name, _, digest = image.partition("@")
    repository, colon, tag = name.rpartition(":")
    repository, tag = (repository, tag) if colon and "/" not in tag else (name, "latest")
    return repository, digest or tag


async def node_credentials(registry: str, file: Path | None, helper: str) -> Json:
    """Credentials from a file in the form of Docker's `config.json`, or else from a credential helper."""
    settings = json.loads(decode_text(file.read_bytes(), str(file))) if file else {}
    for address, entry in settings.get("auths", {}).items():
        if _host(address) == _host(registry) and (entry.get("auth") or entry.get("identitytoken")):
            try:
                username, _, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
            except (binascii.Error, UnicodeError):
                raise ValueError(f"its `auth` in {file} is not USER:PASSWORD in base64") from None
            token = {"identitytoken": entry["identitytoken"]} if entry.get("identitytoken") else {}
            return {"username": username, "password": password, "serveraddress": address} | token
    helper = settings.get("credHelpers", {}).get(registry) or settings.get("credsStore") or helper
    return await _ask_helper(helper, "https://index.docker.io/v1/" if registry == _HUB else registry) if helper else {}


async def _ask_helper(helper: str, address: str) -> Json:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(f"docker-credential-{helper}", "get", stdin=pipe, stdout=pipe)
    try:
        async with asyncio.timeout(_HELPER_SECONDS):
            output, _ = await process.communicate(address.encode())
    finally:
        if process.returncode is None:
            process.kill()
    if b"credentials not found" in output:  # the helpers' protocol has no code for this, only these words
        return {}
    if process.returncode:
        raise ValueError(f"docker-credential-{helper} exited with {process.returncode}")
    found = json.loads(output)
    if found["Username"] == "<token>":
        return {"identitytoken": found["Secret"], "serveraddress": address}
    return {"username": found["Username"], "password": found["Secret"], "serveraddress": address}


def _host(address: str) -> str:
    host = address.rpartition("://")[2].partition("/")[0]
    return _HUB if host in _HUB_NAMES else host


async def follow_progress(answer: aiohttp.ClientResponse, note: Callable[[str], None]) -> None:
    """Read a pull's or a load's progress to its end, since an error may follow a status of 200."""
    layers: dict[str, tuple[int, int]] = {}
    noted = time.monotonic()
    async for line in answer.content:
        update = json.loads(line) if line.startswith(b"{") else {}
        if problem := update.get("errorDetail") or update.get("error"):  # newer engines may send only the first
            raise EngineError(500, str(problem.get("message", problem) if isinstance(problem, dict) else problem))
        if update.get("status") == "Downloading" and (detail := update.get("progressDetail")):
            layers[update.get("id", "")] = detail.get("current", 0), detail.get("total", 0)
        if layers and time.monotonic() >= noted + _PROGRESS_SECONDS:
            done, total = (sum(each) >> 20 for each in zip(*layers.values(), strict=True))
            note(f"Docker image pull progress: {done} of {total} MiB, in {len(layers)} layers")
            noted = time.monotonic()
