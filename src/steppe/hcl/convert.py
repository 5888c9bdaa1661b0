"""Converting a value to a type, and finding the one type that several can all become."""

from collections.abc import Iterable
from fractions import Fraction

from steppe.hcl.numbers import Number, format_number, parse_number
from steppe.hcl.source import quote, suggest
from steppe.hcl.values import (
    ANY,
    STRING,
    List,
    Map,
    Set,
    Type,
    Value,
    a_kind,
    describe,
    kind_of,
    list_of,
    map_of,
    set_of,
    type_of,
)
from steppe.model.errors import Invalid

_BOOLS = {"true": True, "1": True, "false": False, "0": False}


def to_string(value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | Fraction):
        return format_number(value)
    raise _mismatch("string", value)


def to_number(value: Value) -> Number:
    if isinstance(value, int | Fraction) and not isinstance(value, bool):
        return value
    if isinstance(value, str) and (number := parse_number(value)) is not None:
        return number
    raise _mismatch("number", value)


def to_whole(value: Value) -> int:
    number = to_number(value)
    if not isinstance(number, int):
        raise Invalid(f"A whole number is required, but this is {format_number(number)[:20]}.")
    return number


def to_bool(value: Value) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value in _BOOLS:
        return _BOOLS[value]
    raise _mismatch("bool (true or false)", value)


def convert(value: Value, to: Type) -> Value:
    """Null converts to every type."""
    if value is None or to.kind == "any":
        return value
    match to.kind, value:
        case "string", _:
            return to_string(value)
        case "number", _:
            return to_number(value)
        case "bool", _:
            return to_bool(value)
        case "list" | "set", tuple():
            items, element = _convert_elements(value, enumerate(value), to.element)
            return List(items, element) if to.kind == "list" else Set(items, element)
        case "map", dict():
            items, element = _convert_elements(value, value.items(), to.element)
            return Map(dict(zip(value, items, strict=True)), element)
        case "tuple", tuple():
            if len(value) != len(to.members):
                raise Invalid(f"A tuple of {len(to.members)} elements is required, but this has {len(value)}.")
            return tuple(_convert_member(i, value[i], member) for i, member in enumerate(to.members))
        case "object", dict():
            for name in to.names:
                if name not in value:
                    near = suggest(name, value).replace("Did you mean", "Is it misspelt as")
                    raise Invalid(f"The attribute {quote(name)} is required.{near}")
            return {name: _convert_member(name, value[name], t) for name, t in zip(to.names, to.members, strict=True)}
    raise _mismatch(to.kind, value)


def unify(types: Iterable[Type]) -> Type:
    known = list(dict.fromkeys(t for t in types if t != ANY))
    if len(known) <= 1:
        return known[0] if known else ANY
    kinds = {t.kind for t in known}
    if "string" in kinds and kinds <= {"string", "number", "bool"}:
        return STRING
    if kinds in ({"tuple"}, {"object"}) and len({(len(t.members), t.names) for t in known}) == 1:
        columns = zip(*(t.members for t in known), strict=True)
        return Type(known[0].kind, tuple(map(unify, columns)), known[0].names)
    members = (member for t in known for member in t.members)
    if kinds <= {"object", "map"}:
        return map_of(unify(members))
    if kinds <= {"tuple", "list", "set"}:
        return (set_of if "set" in kinds and "list" not in kinds else list_of)(unify(members))
    raise Invalid(f"The values must be of one type, but there is {' and '.join(map(a_kind, sorted(kinds)))}.")


def _convert_elements(
    collection: Value, items: Iterable[tuple[int | str, Value]], element: Type
) -> tuple[list[Value], Type]:
    converted = [_convert_member(key, item, element) for key, item in items]
    if not _has_any(element):
        return converted, element
    if isinstance(collection, List | Set | Map) and element == ANY:
        return converted, collection.element
    element = unify(map(type_of, converted)) if converted else element
    return [convert(item, element) for item in converted], element


def _convert_member(key: int | str, value: Value, to: Type) -> Value:
    try:
        return convert(value, to)
    except Invalid as error:
        raise Invalid(f"Element {quote(key) if isinstance(key, str) else key}: {error}") from None


def _has_any(of: Type) -> bool:
    return of.kind == "any" or any(map(_has_any, of.members))


def _mismatch(wanted: str, value: Value) -> Invalid:
    found = f"the string {quote(value)}" if isinstance(value, str) else describe(value)
    remedy = " Put it in brackets: [...]." if wanted in ("list", "set") and kind_of(value) == "string" else ""
    return Invalid(f"{a_kind(wanted).capitalize()} is required, but this is {found}.{remedy}")
