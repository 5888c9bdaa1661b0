"""A moment in a cluster's past, as people type it: an index, a time, or how long ago."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

from steppe.model.errors import Invalid

_SECOND = 1_000_000_000
_FIRST_TIME_NS = 10**16  # in April 1970; a smaller number is an index
_LAST_TIME_NS = 2**63 - 1
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(ms|[smhdw]) ?"
_AGO = rf"-?(?:{_AMOUNT})+(?:ago)?"
_TIME_OF_DAY = r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_FRACTION = r"(?<=:[0-9]{2}:[0-9]{2})[.,]([0-9]+)"
_LOST_PLUS = r"(?<=:[0-9]{2}) (?=[0-9]{2}:?[0-9]{2}$)"  # a "+" in a URL arrives as a space


class Moment(NamedTuple):
    number: int
    is_time: bool  # then the number is nanoseconds since 1970, and otherwise an index


def read_moment(text: str, now_ns: int, zone: tzinfo | None = UTC) -> Moment:
    """A time that names no zone is in `zone`, where None is this machine's."""
    typed = text.strip().lower()
    if re.fullmatch(r"[0-9]{1,19}", typed) and int(typed) <= _LAST_TIME_NS:
        return Moment(int(typed), int(typed) >= _FIRST_TIME_NS)
    try:
        time_ns = _read_time(typed, now_ns, zone)
    except (ValueError, OverflowError, OSError):
        raise Invalid(
            f'"{text}" is neither an index nor a time. '
            'Write, for example, "2h" for two hours ago, "03:12", "2026-12-25 03:12" or "2026-12-25T03:12:00Z".'
        ) from None
    return Moment(min(max(time_ns, _FIRST_TIME_NS), _LAST_TIME_NS), True)


def _read_time(text: str, now_ns: int, zone: tzinfo | None) -> int:
    if text == "now":
        return now_ns
    if re.fullmatch(_AGO, text):
        seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, text))
        return now_ns - round(seconds * _SECOND)
    if match := re.fullmatch(_TIME_OF_DAY, text):
        hour, minute, second = (int(part or 0) for part in match.groups())
        now = datetime.fromtimestamp(now_ns // _SECOND, zone)
        today = now.replace(hour=hour, minute=minute, second=second)
        return _nanoseconds(today if today <= now else today - timedelta(days=1))
    if not re.match(_DATE, text):
        raise ValueError(text)
    # Python keeps only microseconds, which would put an event's own time before it.
    fraction = re.search(_FRACTION, text)
    when = datetime.fromisoformat(re.sub(_LOST_PLUS, "+", re.sub(_FRACTION, "", text)).upper())
    fraction_ns = int(fraction[1][:9].ljust(9, "0")) if fraction else 0
    return _nanoseconds(when if when.tzinfo else when.replace(tzinfo=zone)) + fraction_ns


def _nanoseconds(when: datetime) -> int:
    return (when.astimezone(UTC) - _EPOCH) // timedelta(seconds=1) * _SECOND
