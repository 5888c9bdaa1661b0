"""`format` and `formatlist`, with Go's verbs."""

import re
from decimal import Context, Decimal

from steppe.hcl.budget import Budget
from steppe.hcl.convert import to_bool, to_number, to_string, to_whole
from steppe.hcl.functions.encoding import encode_json
from steppe.hcl.functions.signature import Function, anything
from steppe.hcl.functions.text import characters
from steppe.hcl.numbers import Number, magnitude, shortest_decimal
from steppe.hcl.source import quote
from steppe.hcl.values import STRING, List, Value, kind_of, nfc
from steppe.model.errors import Invalid

_VERB = re.compile(r"%(?:%|([0#+ -]*+)([0-9]{0,4})(?:\.([0-9]{0,4}))?(?:\[([1-9][0-9]{0,8})\])?([a-zA-Z])|)")
_PREFIXES = {"b": "0b", "d": "", "o": "0", "x": "0x", "X": "0X"}
_EXACT = Context(prec=5000)


def _format(budget: Budget, pattern: str, *arguments: Value) -> str:
    following = used = 0

    def expand(verb: re.Match[str]) -> str:
        nonlocal following, used
        if verb[0] == "%%":
            return "%"
        flags, width, precision, position, letter = verb.groups()
        if letter is None:
            raise Invalid(f'The "%" at position {verb.start()} does not start a verb. Write "%%" for a percent sign.')
        following = int(position) if position else following + 1
        used = max(used, following)
        if following > len(arguments):
            raise Invalid(f"There are not enough arguments for {quote(verb[0])}.")
        argument = budget.weigh(arguments[following - 1])
        try:
            text = _render(argument, letter, flags, int(width or 0), None if precision is None else int(precision or 0))
        except Invalid as error:
            raise Invalid(f"For {quote(verb[0])}: {error}") from None
        budget.spend(4 + len(text) // 8)
        return text

    budget.spend_on_text(len(pattern) + 8 * pattern.count("%"))
    result = _VERB.sub(expand, pattern)
    if used < len(arguments):
        raise Invalid(f"There are too many arguments: the format uses {used} of {len(arguments)}.")
    return nfc(result)


def _formatlist(budget: Budget, pattern: str, *arguments: Value) -> Value:
    lengths = {len(argument) for argument in arguments if isinstance(argument, tuple)} or {1}
    if len(lengths) > 1:
        raise Invalid("The lists must all have the same length.")
    rows = ([a[row] if isinstance(a, tuple) else a for a in arguments] for row in range(lengths.pop()))
    return List((_format(budget, pattern, *row) for row in rows), STRING)


def _render(value: Value, letter: str, flags: str, width: int, precision: int | None) -> str:
    if letter == "t":
        return to_string(to_bool(value))
    if letter in _PREFIXES:
        whole = to_whole(value)
        digits = format(abs(whole), letter).rjust(precision or 0, "0")
        prefix = _PREFIXES[letter] if "#" in flags else ""
        return _pad_number(whole, prefix, digits, flags if precision is None else flags.replace("0", ""), width)
    if letter in "eEfgG":
        number = to_number(value)
        digits = _float_digits(magnitude(number), letter.lower(), precision)
        return _pad_number(number, "", digits.upper() if letter.isupper() else digits, flags, width)
    if letter in "sq":
        text = to_string(value) if precision is None else "".join(characters(to_string(value))[:precision])
        text = encode_json(text) if letter == "q" else text
    elif letter != "v":
        raise Invalid("There is no such verb. Use %s, %d, %f, %q or %v, for example.")
    elif "#" not in flags and kind_of(value) == "number":
        number = to_number(value)
        text = ("-" if number < 0 else "") + _float_digits(magnitude(number), "g", None)
    else:
        text = value if isinstance(value, str) and "#" not in flags else encode_json(value)
    padding = ("0" if "0" in flags else " ") * (width - len(characters(text)) if width else 0)
    return text + padding if "-" in flags else padding + text


def _pad_number(number: Number, prefix: str, digits: str, flags: str, width: int) -> str:
    start = ("-" if number < 0 else "+" if "+" in flags else " " if " " in flags else "") + prefix
    if "-" in flags:
        return (start + digits).ljust(width)
    return start + digits.rjust(width - len(start), "0") if "0" in flags else (start + digits).rjust(width)


def _float_digits(number: Number, letter: str, precision: int | None) -> str:
    if letter != "g":
        exact = _EXACT.divide(number.numerator, number.denominator)
        places = 6 if precision is None else precision
        return format(exact, f".{places}f") if letter == "f" else _scientific(exact, places)
    if precision is None:
        decimal, limit = shortest_decimal(number), 6
    else:
        limit = precision or 1
        decimal = Context(prec=limit).divide(number.numerator, number.denominator).normalize(_EXACT)
    if -4 <= decimal.adjusted() < limit:
        return format(decimal, "f")
    return _scientific(decimal, len(decimal.as_tuple().digits) - 1)


def _scientific(decimal: Decimal, places: int) -> str:
    mantissa, _, exponent = format(decimal, f".{places}e").partition("e")
    return f"{mantissa}e{int(exponent) if decimal else 0:+03d}"


FUNCTIONS = {
    "format": Function(_format, (to_string,), anything, metered=True),
    "formatlist": Function(_formatlist, (to_string,), anything, metered=True),
}
