"""Functions on numbers."""

import math
import string
from collections.abc import Callable

from steppe.hcl.convert import to_number, to_whole
from steppe.hcl.functions.signature import Function, anything
from steppe.hcl.numbers import Number, from_float, rounded
from steppe.hcl.source import quote
from steppe.hcl.values import Value, describe
from steppe.model.errors import Invalid

_DIGITS = string.digits + string.ascii_lowercase + string.ascii_uppercase


def _in_floats(compute: Callable[[float, float], float]) -> Callable[[Number, Number], Number]:
    def run(left: Number, right: Number) -> Number:
        try:
            return from_float(compute(float(left), float(right)))
        except (ArithmeticError, ValueError):
            raise Invalid("The result is not a finite number.") from None

    return run


def _parseint(text: Value, base: int) -> Number:
    if not isinstance(text, str):
        raise Invalid(f"The first argument must be a string, but this is {describe(text)}.")
    if not 2 <= base <= len(_DIGITS):
        raise Invalid(f"The base must be from 2 to {len(_DIGITS)}.")
    digits = text[1:] if text.startswith(("+", "-")) else text
    digits = digits.lower() if base <= 36 else digits
    if not 0 < len(digits) <= 4000 or not set(digits) <= set(_DIGITS[:base]):
        raise Invalid(f"{quote(text)} is not a whole number in base {base}.")
    number = 0
    for digit in digits:
        number = number * base + _DIGITS.index(digit)
    return rounded(-number if text.startswith("-") else number)


FUNCTIONS = {
    "abs": Function(abs, (to_number,)),
    "ceil": Function(math.ceil, (to_number,)),
    "floor": Function(math.floor, (to_number,)),
    "log": Function(_in_floats(lambda number, base: math.log(number) / math.log(base)), (to_number, to_number)),
    "max": Function(lambda *numbers: max(numbers), (to_number,), to_number),
    "min": Function(lambda *numbers: min(numbers), (to_number,), to_number),
    "parseint": Function(_parseint, (anything, to_whole)),
    "pow": Function(_in_floats(math.pow), (to_number, to_number)),
    "signum": Function(lambda number: (number > 0) - (number < 0), (to_whole,)),
}
