"""Regular expressions in Go's syntax, RE2.

Python's own engine can take exponential time on a short pattern, and cannot be interrupted. This one never tries the
same step at the same position twice, and pays for each step from the file's budget.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

from steppe.hcl.budget import MAX_NESTING, Budget
from steppe.hcl.source import quote
from steppe.model.errors import Invalid

# ("take", test of a character), ("check", test of a position), ("save", slot), ("jump", offset) or
# ("fork", (preferred offset, other offset)). Offsets are relative, so pieces of a program can be joined and repeated.
_Program = list[tuple[str, Any]]
_Test = Callable[[str], bool]

_NAMED_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t\n\v\f\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_SHORT_CLASSES = {"d": "0-9", "s": r"\t\n\f\r ", "w": "0-9A-Za-z_"}
_CONTROLS = {"a": "\a", "f": "\f", "t": "\t", "n": "\n", "r": "\r", "v": "\v"}
_POSITIONS = {"A": r"\A", "z": r"\Z", "b": r"\b", "B": r"(?!\b)"}
_REPEAT = re.compile(r"(?:([*+?])|\{([0-9]{1,9})(,([0-9]{0,9}))?\})(\??)")
_GROUP = re.compile(r"\((?:\?P?<(\w+)>|\?([imsU]*)(?:-([imsU]+))?([:)])|(?!\?))")
_CLASS = re.compile(r"\\([dswDSW])|\\([pP])(?:\{(\^?)(\w+)\}|(\w))")
_NAMED_CLASS = re.compile(r"\[:(\^?)(\w+):\]")
_ESCAPE = re.compile(r"\\(?:x\{([0-9a-fA-F]{1,6})\}|x([0-9a-fA-F]{2})|(0[0-7]{0,2}|[1-7][0-7]{1,2})|([^\w]|[_aftnrv]))")
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)", re.DOTALL)
_REFERENCE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)\})")
_MAX_REPEAT = 1000


def replace_all(text: str, pattern: str, replacement: str, budget: Budget) -> str:
    """In the replacement, `$1`, `$name` and `${name}` stand for groups, and `$$` for a dollar."""
    compiler = _Compiler(pattern, budget)
    program = compiler.program()
    output = []
    copied = 0
    for slots in _matches(program, text, budget):

        def group(reference: re.Match[str], slots: dict[int, int] = slots) -> str:
            name = reference[2] or reference[3] or ""
            number = compiler.groups.get(name, -1)
            value = reference[1] or text[slots.get(2 * number, 0) : slots.get(2 * number + 1, 0)]
            budget.spend_on_text(len(value) + 8)
            return value

        budget.spend_on_text(len(replacement))
        output += [text[copied : slots[0]], _REFERENCE.sub(group, replacement)]
        copied = slots[1]
    return "".join(output) + text[copied:]


def _matches(program: _Program, text: str, budget: Budget) -> Iterator[dict[int, int]]:
    start, last_end = 0, -1
    tried: set[tuple[int, int]] = set()
    while start <= len(text):
        slots = _match_at(program, text, start, tried, budget)
        if slots is None:
            start += 1
            continue
        if slots[1] != last_end:  # an empty match straight after another does not count
            yield slots
        tried = set()
        start, last_end = max(slots[1], start + 1), slots[1]


def _match_at(
    program: _Program, text: str, start: int, tried: set[tuple[int, int]], budget: Budget
) -> dict[int, int] | None:
    pending: list[tuple[int, int, dict[int, int]]] = [(0, start, {0: start})]
    while pending:
        step, position, slots = pending.pop()
        while step < len(program):
            budget.spend(1)
            action, detail = program[step]
            if action == "take":
                if position == len(text) or not detail(text[position]):
                    break
                position += 1
            elif action == "check":
                if not detail(text, position):
                    break
            elif action == "save":
                budget.spend(len(slots) // 8)
                slots = {**slots, detail: position}
            elif action == "jump":
                step += detail - 1
            else:
                if (step, position) in tried:
                    break
                tried.add((step, position))
                pending.append((step + detail[1], position, slots))
                step += detail[0] - 1
            step += 1
        else:
            return {**slots, 1: position}
    return None


class _Compiler:
    def __init__(self, pattern: str, budget: Budget) -> None:
        self._pattern, self._position, self._budget = pattern, 0, budget
        self._flags: frozenset[str] = frozenset()
        self._count = 0
        self.groups = {"0": 0}  # by name, and by number as text

    def program(self) -> _Program:
        program = self._alternatives(0)
        if self._position < len(self._pattern):
            raise self._error('a ")" has no "("')
        return program

    def _error(self, problem: str) -> Invalid:
        return Invalid(f"{quote(self._pattern)} is not a valid regular expression: {problem}.")

    def _take(self, token: str) -> bool:
        found = self._pattern.startswith(token, self._position)
        self._position += len(token) if found else 0
        return found

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self._pattern, self._position)
        self._position = found.end() if found else self._position
        return found

    def _alternatives(self, depth: int) -> _Program:
        if depth > MAX_NESTING:
            raise self._error("it is nested too deeply")
        program = self._sequence(depth)
        while self._take("|"):
            other = self._sequence(depth)
            self._budget.spend(1 + len(program) // 8)
            program = [("fork", (1, len(program) + 2)), *program, ("jump", len(other) + 1), *other]
        return program

    def _sequence(self, depth: int) -> _Program:
        program: _Program = []
        while self._pattern[self._position : self._position + 1] not in ("", "|", ")"):
            self._budget.spend(2)
            if self._match(_REPEAT):
                raise self._error("there is nothing to repeat")
            atom = self._atom(depth)
            repeat = self._match(_REPEAT)
            program += self._repeated(atom, repeat) if repeat else atom
        return program

    def _repeated(self, atom: _Program, repeat: re.Match[str]) -> _Program:
        if repeat[1]:
            least, most = {"*": (0, None), "+": (1, None), "?": (0, 1)}[repeat[1]]
        else:
            least = int(repeat[2])
            most = least if not repeat[3] else int(repeat[4]) if repeat[4] else None
        if not least <= (least if most is None else most) <= _MAX_REPEAT:
            raise self._error(f"a count must be in order and at most {_MAX_REPEAT}")
        self._budget.spend((len(atom) + 1) * (most or least or 1))
        lazy = bool(repeat[5]) != ("U" in self._flags)

        def fork(again: int, onward: int) -> tuple[str, Any]:
            return "fork", (onward, again) if lazy else (again, onward)

        if most is None:
            loop = [*atom, fork(-len(atom), 1)]
            return atom * (least - 1) + loop if least else [fork(1, len(loop) + 1), *loop]
        program = atom * least
        for left in range(most - least, 0, -1):
            program += [fork(1, left * (len(atom) + 1)), *atom]
        return program

    def _atom(self, depth: int) -> _Program:
        if self._pattern.startswith("(", self._position):
            return self._group(depth)
        if quoted := self._match(_QUOTED):
            return [("take", self._folded(character.__eq__)) for character in quoted[1]]
        lines = "m" in self._flags
        anchors = {"^": "(?m)^" if lines else r"\A", "$": "(?m)$" if lines else r"\Z"}
        for token, check in (anchors | {"\\" + letter: check for letter, check in _POSITIONS.items()}).items():
            if self._take(token):
                return [("check", re.compile(check, re.ASCII).match)]
        if self._take("."):
            return [("take", bool if "s" in self._flags else "\n".__ne__)]
        if self._take("["):
            return [("take", self._bracket())]
        return [("take", self._class() or self._folded(self._character().__eq__))]

    def _group(self, depth: int) -> _Program:
        opening = self._match(_GROUP)
        if opening is None:
            raise self._error("lookahead, lookbehind and such are not part of RE2")
        outer = self._flags
        self._flags = (outer | set(opening[2] or "")) - set(opening[3] or "")
        if opening[4] == ")":
            return []
        number = 0
        if not opening[4]:
            number = self._count = self._count + 1
            self.groups |= {str(number): number, opening[1] or str(number): number}
        inner = self._alternatives(depth + 1)
        if not self._take(")"):
            raise self._error('a ")" is missing')
        self._flags = outer
        return [("save", 2 * number), *inner, ("save", 2 * number + 1)] if number else inner

    def _bracket(self) -> _Test:
        negated = self._take("^")
        tests: list[_Test] = []
        while not (tests and self._take("]")):
            if named := self._match(_NAMED_CLASS):
                if named[2] not in _NAMED_CLASSES:
                    raise self._error(f"there is no class {named[0]}")
                tests.append(_among(named[1] + _NAMED_CLASSES[named[2]]))
            else:
                tests.append(self._class() or self._range())
        budget = self._budget

        def in_any(character: str) -> bool:
            budget.spend(len(tests) // 4)
            return any(test(character) for test in tests)

        inside = self._folded(in_any)
        return lambda character: inside(character) != negated

    def _range(self) -> _Test:
        low = high = self._character()
        if not self._pattern.startswith("-]", self._position) and self._take("-"):
            high = self._character()
        if high < low:
            raise self._error("a range of characters is backwards")
        return lambda character: low <= character <= high

    def _class(self) -> _Test | None:
        found = self._match(_CLASS)
        if found is None:
            return None
        if found[1]:
            return _among(("^" if found[1].isupper() else "") + _SHORT_CLASSES[found[1].lower()])
        name, negated = found[4] or found[5], (found[2] == "P") != bool(found[3])
        if not re.fullmatch("[CLMNPSZ][a-z]?", name):
            raise self._error(f"{quote(name)} is not a Unicode category, such as L or Nd; scripts are not supported")
        return lambda character: unicodedata.category(character).startswith(name) != negated

    def _character(self) -> str:
        if escape := self._match(_ESCAPE):
            if escape[4]:
                return _CONTROLS.get(escape[4], escape[4])
            code = int(escape[3], 8) if escape[3] else int(escape[1] or escape[2], 16)
            if code <= 0x10FFFF:
                return chr(code)
        character = self._pattern[self._position : self._position + 1]
        if escape or character in ("", "\\"):
            raise self._error("an escape sequence is unknown" if escape or character else 'a "]" is missing')
        self._position += 1
        return character

    def _folded(self, test: _Test) -> _Test:
        if "i" not in self._flags:
            return test
        return lambda character: any(len(c) == 1 and test(c) for c in (character, character.lower(), character.upper()))


def _among(members: str) -> _Test:
    pattern = re.compile(f"[{members}]")
    return lambda character: pattern.match(character) is not None
