"""A store's URL, which unlike others may have several hosts. No message ever repeats its password."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from steppe.model.errors import Invalid

_URL = re.compile(r"([a-z]+)://(?:([^/?#@]*)@)?([^/?#@]*)(?:/([^?#@]*))?(?:\?(\w+=[^#]*))?")
_HOST = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w%-]+(?:\.[\w%-]+)*\.?)(?::([0-9]{1,5}))?", re.ASCII)
_KINDS = {"postgresql": "postgresql", "postgres": "postgresql", "etcd": "etcd"}
_PORTS = {"postgresql": 5432, "etcd": 2379}


class StoreUrl(NamedTuple):
    kind: str
    user: str
    password: str
    hosts: tuple[str, ...]  # each HOST:PORT
    path: str
    options: dict[str, str]

    def __repr__(self) -> str:
        return f"{self.kind}://{','.join(self.hosts)}/{self.path}".rstrip("/")


def parse_store(text: str) -> StoreUrl:
    match = _URL.fullmatch(text.strip())
    if not match or match[1] not in _KINDS:
        raise _malformed()
    kind, (user, _, password) = _KINDS[match[1]], (match[2] or "").partition(":")
    hosts = tuple(_host(each, _PORTS[kind]) for each in match[3].split(",")) if match[3] else ()
    options = dict(parse_qsl(match[5] or "", keep_blank_values=True))
    if not hosts and not (kind == "postgresql" and options.keys() & {"host", "service"}):
        raise _malformed()
    return StoreUrl(kind, unquote(user), unquote(password), hosts, unquote(match[4] or ""), options)


def _host(text: str, default_port: int) -> str:
    match = _HOST.fullmatch(text)
    if not match or not 0 < (port := int(match[2] or default_port)) < 1 << 16:
        raise _malformed()
    return f"{match[1]}:{port}"


def _malformed() -> Invalid:
    return Invalid(
        "The store's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT,HOST:PORT/DATABASE or "
        "etcd://HOST:PORT,HOST:PORT, with any of @ / ? # in a password as %40 %2F %3F %23."
    )
