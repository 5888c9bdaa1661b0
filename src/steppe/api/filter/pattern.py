"""Regular expressions in Go's syntax, searched for in time that is linear in the text.

Python's `re` backtracks, so one reader's `(a+)+$` could hold the event loop for hours. Here `re` only judges single
characters. The pattern becomes an automaton whose sets of states are worked out as the text needs them, and kept.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from steppe.model.errors import Invalid

MAX_STEPS = 2_000
_MAX_DEPTH = 32
_MAX_REMEMBERED = 20_000

_GROUP = re.compile(r"\((?:\?(?:P?<\w+>|(?P<on>[imsU]*)(?:-(?P<off>[imsU]+))?(?P<end>[:)])))?")
_REPEAT = re.compile(r"(?:([*+?])|\{([0-9]{1,9})(,([0-9]{0,9}))?\})\??")
_ANCHOR = re.compile(r"[$^]|\\[AzbB]")
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)", re.DOTALL)
_CHARACTER = re.compile(r"\[\^?+\]?+(?:\[:\w+:\]|\\.|[^\]\\])*+\]|\\x[0-9a-fA-F]{2}|\\.|[^\[\\]", re.DOTALL)
_CLASS_PART = re.compile(r"\[:\w+:\]|\\.|[\[&~|]|(?<=-)-", re.DOTALL)
_WORD = re.compile(r"\w", re.ASCII)
_POSIX_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:ascii:]": r"\x00-\x7f",
    "[:blank:]": r"\t ",
    "[:cntrl:]": r"\x00-\x1f\x7f",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r"\t-\r ",
    "[:upper:]": "A-Z",
    "[:word:]": r"\w",
    "[:xdigit:]": "0-9A-Fa-f",
}

# Whether each holds between two characters, where "" is an end of the text.
_ANCHORS: dict[str, Callable[[str, str], bool]] = {
    r"\A": lambda before, _: not before,
    r"\z": lambda _, after: not after,
    "^": lambda before, _: before in ("", "\n"),
    "$": lambda _, after: after in ("", "\n"),
    r"\b": lambda before, after: bool(_WORD.match(before)) != bool(_WORD.match(after)),
    r"\B": lambda before, after: bool(_WORD.match(before)) == bool(_WORD.match(after)),
}


class _Step(NamedTuple):
    """Takes a character, checks an anchor, or does neither; then goes on by each of the relative `jumps`."""

    jumps: tuple[int, ...] = (1,)
    character: re.Pattern[str] | None = None
    anchor: Callable[[str, str], bool] | None = None


class _State:
    def __init__(self, steps: frozenset[int], before: str) -> None:
        self.steps = steps
        self.before = before
        self.following: dict[str, _State] = {}


_FOUND = _State(frozenset(), "")


class Pattern:
    def __init__(self, source: str) -> None:
        self._steps = _Reader(source).whole()
        self._forget()

    def search(self, text: str) -> bool:
        state = self._start
        for character in text:
            state = state.following.get(character) or self._follow(state, character)
            if state is _FOUND:
                return True
        return (state.following.get("") or self._follow(state, "")) is _FOUND

    def _forget(self) -> None:
        self._start = _State(frozenset(), "")
        self._states: dict[tuple[frozenset[int], str], _State] = {}
        self._remembered = 0

    def _follow(self, state: _State, character: str) -> _State:
        self._remembered += 1 + len(state.steps) // 16
        if self._remembered > _MAX_REMEMBERED:
            self._forget()
        pending, seen, reached = [0, *state.steps], set(), set()  # a match may start anywhere
        while pending:
            if (number := pending.pop()) in seen:
                continue
            if number == len(self._steps):
                state.following[character] = _FOUND
                return _FOUND
            seen.add(number)
            step = self._steps[number]
            if step.character:
                if step.character.match(character):
                    reached.add(number + 1)
            elif step.anchor is None or step.anchor(state.before, character):
                pending += [number + jump for jump in step.jumps]
        key = (frozenset(reached), "a" if _WORD.match(character) else "\n" if character == "\n" else " ")
        following = state.following[character] = self._states.setdefault(key, _State(*key))
        return following


class _Reader:
    def __init__(self, source: str) -> None:
        self.source = source
        self.at = 0
        self.flags: frozenset[str] = frozenset()

    def whole(self) -> list[_Step]:
        steps = self.alternatives(0)
        if self.at < len(self.source):
            raise Invalid('a ")" closes nothing')
        return steps

    def alternatives(self, depth: int) -> list[_Step]:
        if depth > _MAX_DEPTH:
            raise Invalid(f"groups are nested more than {_MAX_DEPTH} deep")
        steps = self.sequence(depth)
        while self.source.startswith("|", self.at):
            self.at += 1
            other = self.sequence(depth)
            steps = [_Step((1, len(steps) + 2)), *steps, _Step((len(other) + 1,)), *other]
            _check_size(len(steps))
        return steps

    def sequence(self, depth: int) -> list[_Step]:
        steps: list[_Step] = []
        while self.at < len(self.source) and self.source[self.at] not in "|)":
            if literal := self.take(_QUOTED):
                steps += [self.character(re.escape(each)) for each in literal[1][:-1]]
                atom = [self.character(re.escape(each)) for each in literal[1][-1:]]
            else:
                atom = self.atom(depth)
            repeat = self.take(_REPEAT)
            steps += _repeated(atom, repeat) if repeat else atom
            _check_size(len(steps))
        return steps

    def atom(self, depth: int) -> list[_Step]:
        if group := self.take(_GROUP):
            return self.group(group, depth)
        if anchor := self.take(_ANCHOR):
            name = anchor[0] if "m" in self.flags else {"^": r"\A", "$": r"\z"}.get(anchor[0], anchor[0])
            return [_Step(anchor=_ANCHORS[name])]
        if self.take(_REPEAT):
            raise Invalid("a repeat has nothing before it to repeat")
        if character := self.take(_CHARACTER):
            return [self.character(character[0])]
        raise Invalid('a "[" is never closed, or a backslash comes last')

    def group(self, opening: re.Match[str], depth: int) -> list[_Step]:
        if opening[0] == "(" and self.source.startswith("?", self.at):
            raise Invalid('"(?" may only start flags or a name; there is no looking ahead or behind')
        outer = self.flags
        self.flags = outer.union(opening["on"] or "").difference(opening["off"] or "")
        if opening["end"] == ")":
            return []  # the flags hold to the end of the enclosing group
        steps = self.alternatives(depth + 1)
        if self.at == len(self.source):
            raise Invalid('a "(" is never closed')
        self.at += 1
        self.flags = outer
        return steps

    def character(self, source: str) -> _Step:
        if source.startswith("["):
            source = "[" + _CLASS_PART.sub(lambda part: _class_part(part[0]), source[1:])
        flags = (re.IGNORECASE if "i" in self.flags else 0) | (re.DOTALL if "s" in self.flags else 0)
        if source == r"\Z":
            raise Invalid(r"the end of the text is written \z")
        try:
            return _Step(character=re.compile(source, flags | (re.ASCII if source.isascii() else 0)))
        except re.error:
            raise Invalid(f"{source[:40]!a} is not a supported character or class") from None

    def take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := token.match(self.source, self.at):
            self.at = found.end()
        return found


def _class_part(part: str) -> str:
    """Spell out a named class, and escape what `re` reserves for set operations."""
    if not part.startswith("[:"):
        return part if part.startswith("\\") else "\\" + part
    if part not in _POSIX_CLASSES:
        raise Invalid(f"there is no class {part[:40]!a}")
    return _POSIX_CLASSES[part]


def _repeated(atom: list[_Step], repeat: re.Match[str]) -> list[_Step]:
    symbol, first, comma, last = repeat.groups()
    most: int | None
    if symbol:
        least, most = int(symbol == "+"), 1 if symbol == "?" else None
    else:
        least = int(first)
        most = int(last) if last else None if comma else least
    if most is not None and most < least:
        raise Invalid(f"the bounds of {repeat[0]} are the wrong way round")
    size = len(atom)
    _check_size(max(size, 1) * (most or least))
    if most is None:
        return [*atom * least, _Step((1, size + 2)), *atom, _Step((-size - 1,))]
    return atom * least + [_Step((1, size + 1)), *atom] * (most - least)


def _check_size(steps: int) -> None:
    if steps > MAX_STEPS:
        raise Invalid(f"it comes to more than {MAX_STEPS} steps once its repeats are written out")
