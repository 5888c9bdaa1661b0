"""A long list, one page at a time."""

import heapq
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

ROWS = 50

T = TypeVar("T")


class Page(NamedTuple, Generic[T]):
    rows: Sequence[T]
    number: int  # from 1
    total: int
    skipped: int

    @property
    def is_last(self) -> bool:
        return self.skipped + len(self.rows) >= self.total


def page_of(items: Sequence[T], number: int, order: Callable[[T], Any] | None = None, size: int = ROWS) -> Page[T]:
    """A number beyond the end gives the last page, since lists shrink while they are looked at."""
    number = max(1, min(number, -(-len(items) // size)))
    skipped = (number - 1) * size
    first = heapq.nsmallest(skipped + size, items, key=order) if order else items
    return Page(first[skipped : skipped + size], number, len(items), skipped)
