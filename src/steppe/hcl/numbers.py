"""Numbers: exact fractions rounded to 512 bits, and printed as the shortest decimal that reads back the same.

That is the precision that Nomad computes with, so `0.1 + 0.2` is `0.3` and every digit of `1 / 3` agrees.
"""

import re
from bisect import bisect_left
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache

from steppe.model.errors import Invalid

Number = int | Fraction  # a whole number is always an int

_PRECISION_BITS = 512
_PRECISION_DIGITS = 156
_MAX_EXPONENT_BITS = 3400
_MAX_LENGTH = 1100
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE]([+-]?[0-9]+))?")
_OUT_OF_RANGE = "This number is out of range: keep its size between 1e-1000 and 1e1000."


def parse_number(text: str) -> Number | None:
    """None if the text is not a number."""
    match = _NUMBER.fullmatch(text)
    if match is None:
        return None
    if len(text) > _MAX_LENGTH or abs(int(match[1] or 0)) > _MAX_LENGTH:
        raise Invalid(_OUT_OF_RANGE)
    return rounded(int(text) if text.isdigit() else Fraction(Decimal(text)))


def rounded(number: Number) -> Number:
    """The nearest number that can be represented."""
    if isinstance(number, int) and number.bit_length() <= _PRECISION_BITS:
        return number
    exponent = number.numerator.bit_length() - number.denominator.bit_length()
    if abs(exponent) > _MAX_EXPONENT_BITS:
        raise Invalid(_OUT_OF_RANGE)
    if magnitude(number) >= Fraction(2) ** exponent:
        exponent += 1
    unit = Fraction(2) ** (exponent - _PRECISION_BITS)
    result = round(number / unit) * unit
    return result.numerator if result.denominator == 1 else result


def magnitude(number: Number) -> Number:
    return -number if number < 0 else number


def from_float(number: float) -> Number:
    result = parse_number(repr(number))
    if result is None:
        raise Invalid("The result is not a finite number.")
    return result


def format_number(number: Number) -> str:
    if isinstance(number, int) and number.bit_length() <= _PRECISION_BITS:
        return str(number)
    return format(shortest_decimal(number), "f")


@lru_cache(maxsize=256)
def shortest_decimal(number: Number) -> Decimal:
    def with_digits(digits: int) -> Decimal:
        return Context(prec=digits).divide(number.numerator, number.denominator)

    lengths = range(1, _PRECISION_DIGITS)
    digits = 1 + bisect_left(lengths, True, key=lambda n: rounded(Fraction(with_digits(n))) == number)
    return with_digits(digits).normalize(Context(prec=digits))
