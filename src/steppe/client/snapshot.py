"""Snapshots of the cluster's state, to and from local files."""

import base64
import hashlib
import os
import tempfile
from pathlib import Path

from steppe.client.api import Api, route
from steppe.client.jobfile import StrPath
from steppe.model.errors import Invalid, Unavailable


def save_snapshot(api: Api, path: StrPath, *, stale: bool = False) -> int:
    """Return its size. The file appears whole and checked or not at all, and only its owner can read it."""
    target = Path(path)
    stream = api.stream("GET", route("operator", "snapshot"), {"stale": stale or None})
    digest = hashlib.sha256()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".snapshot-") as folder:
            partial = Path(folder, "partial")
            partial.touch(0o600)
            with partial.open("wb") as file:
                for chunk in stream:
                    digest.update(chunk)
                    file.write(chunk)
                file.flush()
                os.fsync(file.fileno())
            if stream.response.headers.get("Digest") != f"sha-256={base64.b64encode(digest.digest()).decode()}":
                raise Unavailable("The snapshot does not match its checksum, so it was not saved. Try again.")
            return partial.replace(target).stat().st_size
    except OSError as error:
        raise Invalid(f'Cannot write the snapshot to "{target}": {error.strerror}.') from None
    finally:
        stream.close()


def restore_snapshot(api: Api, path: StrPath) -> None:
    try:
        with Path(path).open("rb") as file:
            headers = {"Content-Type": "application/octet-stream"}
            if size := os.fstat(file.fileno()).st_size:  # a pipe has none, and is sent in chunks
                headers["Content-Length"] = str(size)
            api.stream("PUT", route("operator", "snapshot"), {}, file, headers).close()
    except OSError as error:
        raise Invalid(f'Cannot read the snapshot "{path}": {error.strerror}.') from None
