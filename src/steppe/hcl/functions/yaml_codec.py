"""YAML, with the scalars and the layout that Nomad's functions have. PyYAML only turns text into events and back."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

import yaml

from steppe.hcl.budget import MAX_NESTING, Budget
from steppe.hcl.convert import to_bool, to_number, to_string
from steppe.hcl.functions.dates import format_timestamp
from steppe.hcl.numbers import parse_number, rounded
from steppe.hcl.source import quote
from steppe.hcl.values import Value, nfc
from steppe.model.errors import Invalid

_WORDS: dict[str, Value] = {
    spelling: value
    for words, value in (("y yes true on", True), ("n no false off", False), ("null ~ ", None))
    for word in words.split(" ")
    for spelling in (word, word.capitalize(), word.upper())
}
_PREFIXED = re.compile(r"[+-]?0(?:x[0-9a-fA-F]{1,200}|o[0-7]{1,200})")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[Tt ][0-9]{2}:[0-9]{2}:[0-9]{2}.{0,16})?")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TAG = "tag:yaml.org,2002:"
_EVENT_STEPS = 20


def decode_yaml(text: str, budget: Budget) -> Value:
    budget.spend(len(text))
    try:
        events = yaml.parse(text, yaml.SafeLoader)
        next(events)
        if not isinstance(next(events), yaml.DocumentStartEvent):
            raise Invalid("The YAML holds no document.")
        value = _read(next(events), events, {}, budget, 0)
        next(events)
        if not isinstance(next(events), yaml.StreamEndEvent):
            raise Invalid("The YAML holds more than one document.")
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise Invalid(f"The YAML is not valid: {' '.join(str(error).split())}") from None
    return value


def _read(event: object, events: Iterator[object], anchors: dict[str, Value], budget: Budget, depth: int) -> Value:
    budget.spend(_EVENT_STEPS)
    if depth > MAX_NESTING:
        raise Invalid(f"The YAML is nested more than {MAX_NESTING} levels deep.")
    assert isinstance(event, yaml.NodeEvent)
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise Invalid(f"The YAML has no finished anchor {quote(str(event.anchor))}.")
        return budget.weigh(anchors[event.anchor])
    value: Value
    if isinstance(event, yaml.ScalarEvent):
        value = _scalar(event)
    else:
        items = []
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            items.append(_read(inner, events, anchors, budget, depth + 1))
        value = tuple(items) if isinstance(event, yaml.SequenceStartEvent) else _mapping(items)
    if event.anchor:
        anchors[event.anchor] = value
    return value


def _mapping(items: list[Value]) -> Value:
    result: dict[str, Value] = {}
    for key, item in zip(items[::2], items[1::2], strict=True):
        if key != "<<":
            result[to_string(key)] = item
        elif isinstance(item, dict):
            result |= item
        else:
            raise Invalid('In YAML, only a mapping can be merged with "<<".')
    return result


def _scalar(event: yaml.ScalarEvent) -> Value:
    text = nfc(_SURROGATE.sub("\ufffd", event.value))
    tag = (event.tag or "").removeprefix(_TAG)
    if tag in ("str", "binary", "!") or (event.style and not tag):
        return text
    value = _plain(text)
    if tag in ("int", "float"):
        return to_number(value)
    if tag not in ("", "bool", "null", "timestamp"):
        raise Invalid(f"The YAML tag {quote(tag)} is not supported.")
    return to_bool(value) if tag == "bool" else value


def _plain(text: str) -> Value:
    if text in _WORDS:
        return _WORDS[text]
    if _PREFIXED.fullmatch(text):
        return rounded(int(text, 0))
    if _DATE.fullmatch(text):
        try:
            moment = datetime.fromisoformat(text.upper())
        except ValueError:
            return text
        return format_timestamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    number = parse_number(text)
    return text if number is None else number


class _Emitter(yaml.SafeDumper):
    """Go's emitter folds a long quoted string at a space, where PyYAML's adds backslashes."""

    def check_simple_key(self) -> bool:
        """Go's also has no special form for an empty key."""
        return bool(super().check_simple_key()) or (isinstance(self.event, yaml.ScalarEvent) and not self.event.value)

    def write_double_quoted(self, text: str, split: bool = True) -> None:
        self.write_indicator('"', True)
        for position, character in enumerate(text):
            inside = 0 < position < len(text) - 1 and text[position - 1] != " "
            if character == " " and split and inside and self.column > self.best_width:
                self.write_indent()
                piece = "\\" if text[position + 1] == " " else ""
            else:
                piece = self._escaped(character)
            self.stream.write(piece)
            self.column += len(piece)
        self.write_indicator('"', False)

    def _escaped(self, character: str) -> str:
        code = ord(character)
        if character in self.ESCAPE_REPLACEMENTS and character != "\xa0":
            return f"\\{self.ESCAPE_REPLACEMENTS[character]}"
        if 0x20 <= code <= 0x7E or (0xA0 <= code <= 0xFFFD and code != 0xFEFF):
            return character
        return f"\\x{code:02X}" if code <= 0xFF else f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"


def encode_yaml(value: Value, budget: Budget) -> str:
    start = [yaml.StreamStartEvent(), yaml.DocumentStartEvent(explicit=False)]
    end = [yaml.DocumentEndEvent(explicit=False), yaml.StreamEndEvent()]
    text: str = yaml.emit([*start, *_events(value, budget), *end], Dumper=_Emitter, allow_unicode=True)
    return text if not isinstance(value, str | tuple | dict) else text.removesuffix("...\n" * text.endswith("\n...\n"))


def _events(value: Value, budget: Budget) -> Iterator[yaml.Event]:
    budget.spend(_EVENT_STEPS + (len(value) if isinstance(value, str) else 0))
    if isinstance(value, tuple):
        yield yaml.SequenceStartEvent(None, None, True, flow_style=False)
        for item in value:
            yield from _events(item, budget)
        yield yaml.SequenceEndEvent()
    elif isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True, flow_style=False)
        for name in sorted(value):
            yield from _events(name, budget)
            yield from _events(value[name], budget)
        yield yaml.MappingEndEvent()
    elif isinstance(value, str):
        literal = "\n" in value and max(value) <= "\uffff"
        yield yaml.ScalarEvent(None, None, (True, True), value, style="|" if literal else '"')
    else:
        yield yaml.ScalarEvent(None, None, (True, True), "null" if value is None else to_string(value))
