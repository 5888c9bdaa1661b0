"""The script, the stylesheet and the icon."""

import hashlib
from functools import cache
from pathlib import Path

TYPES = {
    "steppe.css": "text/css; charset=utf-8",
    "steppe.js": "text/javascript; charset=utf-8",
    "steppe.svg": "image/svg+xml",
}


@cache
def read_asset(name: str) -> bytes:
    return (Path(__file__).with_name("static") / name).read_bytes()


@cache
def asset_url(name: str) -> str:
    """It changes with the content, so a browser may keep the file for good."""
    return f"/ui/static/{name}?v={hashlib.sha256(read_asset(name)).hexdigest()[:12]}"
