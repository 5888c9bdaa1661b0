"""Columns that only some requests need. Each is made on first use, and afterwards redoes only the rows that changed."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
S = TypeVar("S", bound=np.generic)


def grown(column: NDArray[S], size: int, fill: int = 0) -> NDArray[S]:
    return np.concatenate([column, np.full(size - len(column), fill, column.dtype)])


class Stamps:
    """When each row last changed, by a counter."""

    def __init__(self) -> None:
        self.now = 0
        self.rows: dict[int, int] = {}  # the latest last
        self.length = 0  # of the columns

    def touch(self, row: int) -> None:
        self.now += 1
        self.rows.pop(row, None)
        self.rows[row] = self.now

    def since(self, stamp: int) -> list[int]:
        """The rows that have changed, the latest first."""
        changed = []
        for row, changed_at in reversed(self.rows.items()):
            if changed_at <= stamp:
                break
            changed.append(row)
        return changed


class LazyColumn:
    def __init__(self, stamps: Stamps, compute: Callable[[int], int]) -> None:
        self._stamps, self._compute = stamps, compute
        self._values: Ints = np.zeros(0, np.int64)
        self._as_of = 0

    def values(self) -> Ints:
        stamps = self._stamps
        if self._as_of != stamps.now:
            if len(self._values) < stamps.length:
                self._values = grown(self._values, stamps.length)
            for row in sorted(stamps.since(self._as_of)):
                self._values[row] = self._compute(row)
            self._as_of = stamps.now
        return self._values


class CodedColumn(Generic[K]):
    """A value of any kind for each row, as a small integer, so that a question is asked once per distinct value."""

    def __init__(self, stamps: Stamps, read: Callable[[int], K]) -> None:
        self.values: list[K] = []
        self._codes: dict[K, int] = {}
        self._read = read
        self._column = LazyColumn(stamps, self._code)
        self._verdicts: LruCache[Hashable, list[bool]] = LruCache(256)

    def codes(self) -> Ints:
        return self._column.values()

    def judge(self, question: Hashable, test: Callable[[K], bool]) -> Mask:
        codes = self.codes()
        verdicts = self._verdicts.get(question, list)
        verdicts += [test(value) for value in self.values[len(verdicts) :]]
        return np.array(verdicts, np.bool_)[codes]

    def _code(self, row: int) -> int:
        value = self._read(row)
        if (code := self._codes.get(value)) is None:
            code = self._codes[value] = len(self.values)
            self.values.append(value)
        return code


class LruCache(Generic[K, V]):
    """A cache that lets go of what was used longest ago."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._items: dict[K, V] = {}

    def get(self, key: K, make: Callable[..., V], *arguments: Any) -> V:
        value = self._items.pop(key, None)
        if value is None:
            value = make(*arguments)
            if len(self._items) >= self._limit:
                del self._items[next(iter(self._items))]
        self._items[key] = value
        return value

    def clear(self) -> None:
        self._items.clear()
