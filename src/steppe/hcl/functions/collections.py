"""Functions on lists, sets and maps."""

import itertools
import math
from collections.abc import Iterator

from steppe.hcl.budget import Budget
from steppe.hcl.convert import convert, to_number, to_string, to_whole, unify
from steppe.hcl.functions.signature import (
    Function,
    any_list,
    any_set,
    anything,
    collection,
    mapping,
    present,
    sequence,
    strings,
    strings_or_nulls,
)
from steppe.hcl.numbers import Number, rounded
from steppe.hcl.source import quote
from steppe.hcl.values import (
    ANY,
    NUMBER,
    STRING,
    List,
    Map,
    Set,
    Type,
    Value,
    describe,
    identity,
    list_of,
    type_of,
)
from steppe.model.errors import Invalid

_MAX_RANGE = 1024


def _chunklist(items: List, size: int) -> Value:
    if size < 0:
        raise Invalid("The size must not be negative.")
    size = size or len(items) or 1
    chunks = (List(items[start : start + size], items.element) for start in range(0, len(items), size))
    return List(chunks, list_of(items.element))


def _coalesce(*values: Value) -> Value:
    common = unify(map(type_of, values))
    for value in values:
        if value is not None:
            return convert(value, common)
    raise Invalid("Every argument is null.")


def _coalescelist(*lists: Value) -> Value:
    for items in [sequence(items) for items in lists if items is not None]:
        if items:
            return items
    raise Invalid("Every list is empty.")


def _concat(*lists: tuple[Value, ...]) -> Value:
    items = tuple(itertools.chain(*lists))
    if not all(isinstance(part, List) for part in lists):
        return items
    try:
        return convert(items, unify(map(type_of, lists)))
    except Invalid:
        return items


def _element(items: tuple[Value, ...], position: int) -> Value:
    if not items:
        raise Invalid("The list is empty.")
    return items[position % len(items)]


def _flatten(items: tuple[Value, ...]) -> Iterator[Value]:
    for item in items:
        if isinstance(item, tuple):
            yield from _flatten(item)
        else:
            yield item


def _index(container: Value, key: Value) -> Value:
    """The element at a key, as in Nomad; Terraform's function of this name searches for a value instead."""
    if isinstance(container, Map):
        if not isinstance(key, str) or key not in container:
            raise Invalid(f"The map has no key {quote(to_string(key))}.")
        return container[key]
    items = sequence(container)
    if type(key) is not int or not 0 <= key < len(items):
        raise Invalid(f"The second argument must be the number of a position in the list, which has {len(items)}.")
    return items[key]


def _keys(items: dict[str, Value]) -> Value:
    return List(sorted(items), STRING) if isinstance(items, Map) else tuple(sorted(items))


def _values(items: dict[str, Value]) -> Value:
    values = tuple(items[name] for name in sorted(items))
    return List(values, items.element) if isinstance(items, Map) else values


def _length(value: Value) -> int:
    if isinstance(value, tuple | Map):
        return len(value)
    remedy = " Use strlen." if isinstance(value, str) else " Use length(keys(...))." if isinstance(value, dict) else ""
    raise Invalid(f"A list, a set or a map is required, but this is {describe(value)}.{remedy}")


def _lookup(budget: Budget, items: dict[str, Value], key: str, default: Value) -> Value:
    return items.get(key, convert(budget.weigh(default), items.element) if isinstance(items, Map) else default)


def _merge(*values: Value) -> Value:
    parts = [mapping(value) for value in values if value is not None]
    merged = {name: item for part in parts for name, item in part.items()}
    elements = {part.element if isinstance(part, Map) else None for part in parts}
    element = elements.pop() if len(elements) == 1 else None
    return merged if element is None else Map(merged, element)


def _range(*numbers: Number) -> Value:
    if len(numbers) > 3:
        raise Invalid("It takes one, two or three arguments.")
    number, end = (0, numbers[0]) if len(numbers) == 1 else numbers[:2]
    step = numbers[2] if len(numbers) == 3 else -1 if end < number else 1
    if (end - number) * step < 0 or (step == 0 and end != number):
        raise Invalid("The step must lead from the start toward the end.")
    items: list[Value] = []
    while (end - number) * step > 0:
        if len(items) == _MAX_RANGE:
            raise Invalid(f"A range can have at most {_MAX_RANGE} values.")
        items.append(number)
        number = rounded(number + step)
    return List(items, NUMBER)


def _alike(sets: tuple[Set, ...]) -> tuple[list[dict[str, Value]], Type]:
    element = unify(items.element for items in sets)
    converted = [[convert(item, element) for item in items] for items in sets]
    return [{identity(item): item for item in items} for items in converted], element


def _setintersection(*sets: Set) -> Value:
    (first, *others), element = _alike(sets)
    return Set((first[key] for key in set(first).intersection(*others)), element)


def _setunion(*sets: Set) -> Value:
    members, element = _alike(sets)
    return Set((item for items in members for item in items.values()), element)


def _setproduct(budget: Budget, *factors: tuple[Value, ...]) -> Value:
    lists = [collection(convert(factor, list_of(ANY))) for factor in factors]
    count = math.prod(map(len, lists))
    budget.spend(count * len(lists))
    rows = collection(budget.weigh(tuple(itertools.product(*lists))))
    element = Type("tuple", tuple(type_of(items).element for items in lists))
    return Set(rows, element) if any(isinstance(factor, Set) for factor in factors) else List(rows, element)


def _slice(items: tuple[Value, ...], start: int, end: int) -> Value:
    if not 0 <= start <= end <= len(items):
        raise Invalid(f"The start and the end must be in order, and from 0 to {len(items)}.")
    return List(items[start:end], items.element) if isinstance(items, List) else items[start:end]


def _zipmap(names: tuple[str, ...], values: tuple[Value, ...]) -> Value:
    if len(names) != len(values):
        raise Invalid(f"There are {len(names)} keys but {len(values)} values.")
    items = dict(zip(names, values, strict=True))
    return Map(items, values.element) if isinstance(values, List) else items


FUNCTIONS = {
    "chunklist": Function(_chunklist, (any_list, to_whole)),
    "coalesce": Function(_coalesce, rest=anything),
    "coalescelist": Function(_coalescelist, rest=anything),
    "compact": Function(lambda items: List(filter(None, items), STRING), (strings_or_nulls,)),
    "concat": Function(_concat, (sequence,), sequence),
    "contains": Function(lambda items, item: identity(item) in map(identity, items), (collection, present)),
    "distinct": Function(lambda items: List({identity(i): i for i in items}.values(), items.element), (any_list,)),
    "element": Function(_element, (sequence, to_whole), picks=True),
    "flatten": Function(lambda items: tuple(_flatten(items)), (collection,)),
    "index": Function(_index, (present, present), picks=True),
    "keys": Function(_keys, (mapping,)),
    "length": Function(_length, (present,), picks=True),
    "lookup": Function(_lookup, (mapping, to_string, present), metered=True, picks=True),
    "merge": Function(_merge, rest=anything),
    "range": Function(_range, (to_number,), to_number),
    "setintersection": Function(_setintersection, (any_set,), any_set),
    "setproduct": Function(_setproduct, (collection, collection), collection, metered=True),
    "setunion": Function(_setunion, (any_set,), any_set),
    "slice": Function(_slice, (sequence, to_whole, to_whole)),
    "sort": Function(lambda items: List(sorted(items), STRING), (strings,)),
    "values": Function(_values, (mapping,)),
    "zipmap": Function(_zipmap, (strings, sequence)),
}
