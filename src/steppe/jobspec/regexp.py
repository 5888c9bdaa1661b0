"""Regular expressions in the RE2 syntax that Nomad's job files use, searched in linear time.

Python's `re` will not do. It reads some of this syntax differently, and it backtracks, so one job's `(a+)+$` could hold
the server's loop for hours. Here a pattern becomes an automaton whose states all advance together; `re` only ever
judges a single character or position.
"""

import re
import unicodedata
import warnings
from collections.abc import Callable
from functools import lru_cache

from steppe.jobspec.errors import quoted
from steppe.model.errors import Invalid

_MOST_STATES = 5000
_MOST_REPEATS = 1000
_MOST_DEPTH = 50

# A state either tests the text at a position, giving the position after, or jumps ahead or back by each of its offsets.
Test = Callable[[str, int], int | None]
Program = list[Test | tuple[int, ...]]

_ESCAPE = r"\\[pP]\{[^}]*\}|\\[pP].|\\x\{[0-9a-fA-F]{1,6}\}|\\x..|\\0[0-7]{0,2}|\\[1-7][0-7]{1,2}|\\."
_MEMBER = re.compile(rf"\[:\^?[a-z]+:\]|{_ESCAPE}|.", re.DOTALL)
_TOKEN = re.compile(
    r"(?P<repeat>[*+?]|\{[0-9]{1,9}(?:,[0-9]{0,9})?\})\??"
    r"|\(\?(?P<flags>[imsU]*(?:-[imsU]+)?)[:)]|(?P<group>\((?:\?P?<\w+>|(?!\?)))"
    r"|\\Q(?P<literal>.*?)(?:\\E|\Z)"
    rf"|\[(?P<members>\^?+\]?+(?:\[:\^?[a-z]+:\]|\\.|[^]\\])*+)\]|{_ESCAPE}|.",
    re.DOTALL,
)
_FLAGS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "U": re.NOFLAG}
_CATEGORY = re.compile(r"[CLMNPSZ][a-z]?")
_POSIX = {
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


def search(pattern: str, text: str) -> bool:
    """Whether the pattern matches anywhere in the text."""
    program = compile_regexp(pattern)
    waiting: list[int] = []
    for position in range(len(text) + 1):
        todo, waiting, seen = [0, *waiting], [], set()
        while todo:
            state = todo.pop()
            if state == len(program):
                return True
            if state in seen:
                continue
            seen.add(state)
            step = program[state]
            if isinstance(step, tuple):
                todo += [state + offset for offset in step]
            elif (after := step(text, position)) is not None:
                (todo if after == position else waiting).append(state + 1)
    return False


@lru_cache(maxsize=256)
def compile_regexp(pattern: str) -> Program:
    try:
        if len(pattern) > _MOST_STATES:
            raise re.error("it is too long")
        return _alternatives(list(_TOKEN.finditer(pattern))[::-1], re.NOFLAG, depth=0)
    except re.error as error:
        raise Invalid(f"{quoted(pattern)} is not a regular expression in RE2 syntax: {error.msg}.") from None


def _alternatives(tokens: list[re.Match[str]], flags: re.RegexFlag, depth: int) -> Program:
    """Consume tokens, last first, up to the end of the present group."""
    if depth > _MOST_DEPTH:
        raise re.error("its groups are nested too deeply")
    branches: list[list[Program]] = [[]]
    size = 0
    while tokens and tokens[-1][0] != ")":
        token, pieces = tokens.pop(), branches[-1]
        if token[0] == "|":
            branches.append([])
        elif token["repeat"]:
            if not pieces:
                raise re.error(f"nothing comes before {token[0]}")
            pieces[-1] = _repeated(pieces[-1], token["repeat"])
        elif token["flags"] is not None and token[0].endswith(")"):
            flags = _with_flags(flags, token["flags"])
        elif token["flags"] is not None or token["group"]:
            pieces.append(_alternatives(tokens, _with_flags(flags, token["flags"] or ""), depth + 1))
        elif token["literal"] is not None:
            pieces += [[_test(re.escape(char), flags)] for char in token["literal"]]
        else:
            pieces.append([_atom(token, flags)])
        size += len(pieces[-1]) if pieces else 0
        if size > _MOST_STATES:
            raise re.error("it is too large")
    if bool(tokens) != bool(depth):
        raise re.error("its parentheses do not pair up")
    del tokens[-1:]
    program, *others = ([step for piece in pieces for step in piece] for pieces in branches)
    for other in others:
        program = [(1, len(program) + 2), *program, (len(other) + 1,), *other]
    return program


def _with_flags(flags: re.RegexFlag, change: str) -> re.RegexFlag:
    on, _, off = change.partition("-")
    for letter in on:
        flags |= _FLAGS[letter]
    for letter in off:
        flags &= ~_FLAGS[letter]
    return flags


def _repeated(piece: Program, repeat: str) -> Program:
    low, comma, high = {"*": "0,", "+": "1,", "?": "0,1"}.get(repeat, repeat[1:-1]).partition(",")
    least, most = int(low), int(high or low)
    if not least <= most <= _MOST_REPEATS or most * len(piece) > _MOST_STATES:
        raise re.error(f"the count in {repeat} is out of range")
    if comma and not high:
        return [*piece * least, (1, len(piece) + 2), *piece, (-len(piece) - 1,)]
    optional: Program = [(1, len(piece) + 1), *piece]
    return piece * least + optional * (most - least)


def _atom(token: re.Match[str], flags: re.RegexFlag) -> Test:
    text = token[0]
    if token["members"] is not None:
        return _one_of(token["members"], flags)
    if text == "(":
        raise re.error("it has no look-ahead, look-behind or other (?...) extensions")
    if text == r"\z" or (text == "$" and not flags & re.MULTILINE):
        return _test(r"\Z", flags)
    if text in (r"\A", r"\b", r"\B") or not text.startswith("\\"):
        return _test(text, flags)
    return _one_of(text, flags)


def _one_of(members: str, flags: re.RegexFlag) -> Test:
    negated = members.startswith("^")
    plain, categories = "", []
    for member in _MEMBER.findall(members.removeprefix("^")):
        if member.startswith((r"\p", r"\P")):
            if not _CATEGORY.fullmatch(name := member[2:].strip("{}")):
                raise re.error(rf"{quoted(member)} is not a general category, such as \pL or \p{{Lu}}")
            categories.append((name, member[1] == "p"))
        elif member.startswith(r"\x{"):
            plain += rf"\U{member[3:-1]:0>8}"
        elif re.fullmatch(r"\\[1-9]", member):
            raise re.error("it has no back-references")
        elif member.startswith("[:") and member not in _POSIX:
            raise re.error(f"{member} is not a class of characters")
        else:
            plain += _POSIX.get(member, r"\^" if member == "^" else member)
    listed = _test(f"[{plain}]" if plain else "(?!)", flags)

    def test(text: str, position: int) -> int | None:
        if position == len(text):
            return None
        category = unicodedata.category(text[position])
        found = listed(text, position) is not None or any(category.startswith(c) == is_in for c, is_in in categories)
        return position + 1 if found != negated else None

    return test


def _test(source: str, flags: re.RegexFlag) -> Test:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about "[[" and "--" in a class
        match = re.compile(source, flags | re.ASCII).match
    return lambda text, position: found.end() if (found := match(text, position)) else None
