"""HCL's values and types.

Null, bools, numbers and strings are Python's own, a tuple is a `tuple` and an object is a `dict`. Lists, sets and maps
are subclasses that also know the one type of their elements.
"""

import unicodedata
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, Self, TypeAlias

import msgspec

from steppe.hcl.numbers import format_number
from steppe.model.errors import Invalid

Value: TypeAlias = "bool | int | Fraction | str | tuple[Value, ...] | dict[str, Value] | None"


class Type(msgspec.Struct, frozen=True):
    kind: str  # any, string, number, bool, list, set, map, tuple or object
    members: "tuple[Type, ...]" = ()  # a collection's one element type, or one type for each position or name
    names: tuple[str, ...] = ()  # an object's attributes, sorted

    @property
    def element(self) -> "Type":
        return self.members[0]


ANY, STRING, NUMBER, BOOL = Type("any"), Type("string"), Type("number"), Type("bool")


def list_of(element: Type) -> Type:
    return Type("list", (element,))


def set_of(element: Type) -> Type:
    return Type("set", (element,))


def map_of(element: Type) -> Type:
    return Type("map", (element,))


def object_of(attributes: dict[str, Type]) -> Type:
    names = tuple(sorted(attributes))
    return Type("object", tuple(attributes[name] for name in names), names)


class List(tuple[Value, ...]):
    element: Type

    def __new__(cls, items: Iterable[Value], element: Type) -> Self:
        self = super().__new__(cls, items)
        self.element = element
        return self


class Set(tuple[Value, ...]):
    element: Type

    def __new__(cls, items: Iterable[Value], element: Type) -> Self:
        distinct: dict[Any, Any] = {
            (item is None, item if element in (STRING, NUMBER, BOOL) else identity(item)): item for item in items
        }
        self = super().__new__(cls, (distinct[key] for key in sorted(distinct)))
        self.element = element
        return self


class Map(dict[str, Value]):
    def __init__(self, items: dict[str, Value], element: Type) -> None:
        super().__init__(items)
        self.element = element


_KINDS = {
    type(None): "null",
    bool: "bool",
    int: "number",
    Fraction: "number",
    str: "string",
    tuple: "tuple",
    dict: "object",
    List: "list",
    Set: "set",
    Map: "map",
}


def kind_of(value: Value) -> str:
    return _KINDS[type(value)]


def type_of(value: Value) -> Type:
    if isinstance(value, List | Set | Map):
        return Type(kind_of(value), (value.element,))
    if isinstance(value, tuple):
        return Type("tuple", tuple(map(type_of, value)))
    if isinstance(value, dict):
        return object_of({name: type_of(item) for name, item in value.items()})
    return ANY if value is None else Type(kind_of(value))


def a_kind(kind: str) -> str:
    """For messages: "a string", "an object"."""
    return {"null": "null", "any": "null", "object": "an object"}.get(kind, f"a {kind}")


def describe(value: Value) -> str:
    return a_kind(kind_of(value))


def identity(value: Value) -> str:
    """Text that is the same for two values just when they are equal. Sets of structures are ordered by it."""
    if isinstance(value, str):
        return msgspec.json.encode(value).decode()
    if value is None or isinstance(value, bool):
        return str(value)
    if isinstance(value, tuple):
        return f"{kind_of(value)}[{''.join(identity(item) + ';' for item in value)}]"
    if isinstance(value, dict):
        return f"{kind_of(value)}[{''.join(f'{name!r}:{identity(value[name])};' for name in sorted(value))}]"
    return format_number(value)


def entries(value: Value) -> Iterable[tuple[Value, Value]]:
    """The keys and elements that a loop visits, in order."""
    if isinstance(value, dict):
        return [(name, value[name]) for name in sorted(value)]
    if isinstance(value, Set):
        return zip(value, value, strict=True)
    if isinstance(value, tuple):
        return enumerate(value)
    raise Invalid(f"A loop needs a list, a set or a map, but this is {describe(value)}.")


def nfc(text: str) -> str:
    """Strings are kept in Unicode's composed form, so that text which looks the same is the same."""
    if text.isascii() or unicodedata.is_normalized("NFC", text):
        return text
    marks = 0
    for character in text:
        # Composing takes time that grows with the square of a run of marks. No script needs more than 30.
        marks = marks + 1 if unicodedata.category(character) == "Mn" else 0
        if marks > 100:
            raise Invalid("This text puts more than 100 combining marks on one character.")
    return unicodedata.normalize("NFC", text)
