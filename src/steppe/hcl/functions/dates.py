"""Functions on RFC 3339 timestamps."""

import re
from datetime import datetime, timedelta

from steppe.hcl.convert import to_string
from steppe.hcl.duration import parse_duration
from steppe.hcl.functions.signature import Function
from steppe.hcl.source import quote
from steppe.model.errors import Invalid

_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[+-]\d\d:\d\d)", re.ASCII)
_TOKEN = re.compile(r"''|'((?:[^']|'')*+)'|'|([a-zA-Z])\2*")
# Not the `calendar` module's, which follow the locale.
_MONTHS = ["January", "February", "March", "April", "May", "June", "July"]
_MONTHS += ["August", "September", "October", "November", "December"]
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


def format_timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def _parse(text: str) -> tuple[datetime, int]:
    """The whole seconds, and the nanoseconds beyond them."""
    try:
        if parts := _TIMESTAMP.fullmatch(text):
            return datetime.fromisoformat(parts[1] + parts[3]), int((parts[2] or "")[:9].ljust(9, "0"))
    except ValueError:
        pass
    raise Invalid(f'{quote(text)} is not an RFC 3339 timestamp, such as "2030-01-31T12:00:00Z".')


def _timeadd(timestamp: str, duration: str) -> str:
    moment, ns = _parse(timestamp)
    try:
        return format_timestamp(moment + timedelta(seconds=(ns + parse_duration(duration)) // 10**9))
    except OverflowError:
        raise Invalid("The result is outside the years 1 to 9999.") from None


def _formatdate(pattern: str, timestamp: str) -> str:
    moment, _ = _parse(timestamp)
    offset = moment.isoformat()[-6:]
    utc = offset == "+00:00"
    month, day, half = _MONTHS[moment.month - 1], _DAYS[moment.weekday()], "AM" if moment.hour < 12 else "PM"
    words = {"YYYY": f"{moment.year:04}", "YY": f"{moment.year % 100:02}", "AA": half, "aa": half.lower(), "''": "'"}
    words |= {"MMMM": month, "MMM": month[:3], "EEEE": day, "EEE": day[:3], "ZZZZZ": offset}
    words |= {"ZZZZ": offset.replace(":", ""), "ZZZ": "UTC" if utc else offset.replace(":", "")}
    words |= {"Z": "Z" if utc else offset}
    numbers = (moment.month, moment.day, moment.hour, moment.hour % 12 or 12, moment.minute, moment.second)
    for letter, number in zip("MDhHms", numbers, strict=True):
        words |= {letter: str(number), letter * 2: f"{number:02}"}

    def expand(token: re.Match[str]) -> str:
        if token[0] in words:
            return words[token[0]]
        if token[1] is None:
            raise Invalid(f"{quote(token[0])} is not part of a date format. Put literal text in single quotes.")
        return token[1].replace("''", "'")

    return _TOKEN.sub(expand, pattern)


FUNCTIONS = {
    "formatdate": Function(_formatdate, (to_string, to_string)),
    "timeadd": Function(_timeadd, (to_string, to_string)),
}
