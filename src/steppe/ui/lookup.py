"""Finding what a link names. The command line prints only the start of an id, so that will do."""

from collections.abc import Mapping
from typing import TypeVar

from steppe.model.errors import NotFound

T = TypeVar("T")


def by_prefix(table: Mapping[str, T], prefix: str, noun: str) -> T:
    if prefix in table:
        return table[prefix]
    ids = [each for each in table if each.startswith(prefix)]
    if len(ids) > 1:
        raise NotFound(f'More than one {noun} has an id that starts with "{prefix}". Give more of it.')
    if not ids:
        raise NotFound(f'There is no {noun} "{prefix}". If it has been collected, look at an earlier time.')
    return table[ids[0]]
