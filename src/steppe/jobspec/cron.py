"""When a periodic job launches.

An expression has five fields (minute, hour, day, month, weekday), six (then the year) or seven (seconds first, too).
It is matched against the wall clock of the job's time zone, so a time that a clock change skips gives no launch, and a
time that it repeats gives two.
"""

import calendar
import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from steppe.jobspec.errors import quoted
from steppe.model.base import SECOND
from steppe.model.errors import Invalid
from steppe.model.job import Periodic

_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_ANY = ("*", "?")
_SPAN = re.compile(r"(?:[*?]|(\w+)(?:-(\w+))?)(?:/([0-9]{1,4}))?", re.ASCII)
_SATURDAY, _SUNDAY = 6, 0


class _Field(NamedTuple):
    word: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    def value(self, text: str) -> int:
        for number, name in enumerate(self.names, self.low):
            if text in (name, name[:3]):
                return number
        if not re.fullmatch(r"[0-9]{1,4}", text) or not self.low <= int(text) <= self.high:
            raise Invalid(f"the {self.word} must be from {self.low} to {self.high}, not {quoted(text)}")
        return int(text)

    def span(self, text: str) -> range:
        match = _SPAN.fullmatch(text)
        if match is None:
            raise Invalid(f"the {self.word} {quoted(text)} is not a value, a range such as 1-5 or a step such as */2")
        start, end, step = match.groups()
        first = self.value(start) if start else self.low
        last = self.value(end) if end else first if start and not step else self.high
        if self is _WEEKDAY and last == _SUNDAY and first > last:
            last = 7
        if first > last:
            raise Invalid(f"the {self.word} range {text} runs backwards; write it as two ranges with a comma between")
        if step and not 1 <= int(step) <= self.high:
            raise Invalid(f"the {self.word} step must be from 1 to {self.high}, not {step}")
        return range(first, last + 1, int(step or 1))

    def values(self, text: str) -> list[int]:
        return sorted({value for part in text.split(",") for value in self.span(part)})


_MONTH_NAMES = "january february march april may june july august september october november december"
_DAY = _Field("day of the month", 1, 31)
_MONTH = _Field("month", 1, 12, tuple(_MONTH_NAMES.split()))
_WEEKDAY = _Field("weekday", 0, 7, ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"))
_YEAR = _Field("year", 1970, 2099)


class Schedule:
    """One parsed expression."""

    def __init__(self, expression: str) -> None:
        fields = _SHORTHANDS.get(expression.strip(), expression).lower().split()
        if not 5 <= len(fields) <= 7:
            raise Invalid(
                f'it needs five fields (minute, hour, day, month, weekday), as in "30 2 * * mon-fri", '
                f"or one of {', '.join(_SHORTHANDS)}"
            )
        second, minute, hour, day, month, weekday, year = fields if len(fields) == 7 else ["0", *fields, "*"][:7]
        self._seconds = _Field("second", 0, 59).values(second)
        minutes, hours = _Field("minute", 0, 59).values(minute), _Field("hour", 0, 23).values(hour)
        self._minutes = [each_hour * 60 + each_minute for each_hour in hours for each_minute in minutes]
        self._months, self._years = _MONTH.values(month), _YEAR.values(year)

        # A day counts if either of its two fields names it. `*` names none, unless both are `*`.
        self._days: set[int] = set()
        self._last_day = False
        self._workdays_near: set[int] = set()  # 0: the month's last day
        self._weekdays: set[tuple[int, int]] = set()  # a weekday and which of the month's, from 1; -1 for the last
        if day not in _ANY or weekday in _ANY:
            for part in day.split(","):
                self._add_day(part)
        if weekday not in _ANY:
            for part in weekday.split(","):
                self._add_weekday(part)

    def _add_day(self, part: str) -> None:
        if part == "l":
            self._last_day = True
        elif part.endswith("w"):
            self._workdays_near.add(0 if part == "lw" else _DAY.value(part[:-1]))
        else:
            self._days.update(_DAY.span(part))

    def _add_weekday(self, part: str) -> None:
        if "#" in part:
            name, _, week = part.partition("#")
            self._weekdays.add((_WEEKDAY.value(name) % 7, _Field("week after #", 1, 5).value(week)))
        elif part.endswith("l"):
            self._weekdays.add((_WEEKDAY.value(part[:-1]) % 7, -1))
        else:
            self._weekdays.update((day % 7, week) for day in _WEEKDAY.span(part) for week in range(1, 6))

    def next_after(self, after: int, zone: tzinfo) -> int | None:
        """The first matching instant after this one, both in seconds since 1970."""
        # A clock that is set back over midnight shows a day again, so the neighbouring days have a say.
        found: list[int] = []
        for day in self._dates_from(datetime.fromtimestamp(after, zone).date() - timedelta(days=1)):
            midnight = calendar.timegm(day.timetuple())
            if found and midnight > min(found) + 86400:
                break
            start = datetime(day.year, day.month, day.day, tzinfo=zone)
            end = start.replace(hour=23, minute=59, second=59, fold=1)
            for offset in {start.utcoffset(), end.utcoffset()}:
                assert offset is not None
                base = midnight - int(offset.total_seconds())
                for second in self._times_from(after + 1 - base):
                    if datetime.fromtimestamp(base + second, zone).utcoffset() == offset:
                        found.append(base + second)
                        break
        return min(found, default=None)

    def _times_from(self, earliest: int) -> Iterator[int]:
        """Seconds after midnight."""
        for minute in self._minutes[bisect_left(self._minutes, earliest // 60) :]:
            yield from (time for second in self._seconds if (time := minute * 60 + second) >= earliest)

    def _dates_from(self, earliest: date) -> Iterator[date]:
        for year in self._years[bisect_left(self._years, earliest.year) :]:
            for month in self._months:
                if (year, month) >= (earliest.year, earliest.month):
                    dates = (date(year, month, day) for day in self._days_of(year, month))
                    yield from (each for each in dates if each >= earliest)

    def _days_of(self, year: int, month: int) -> list[int]:
        first, length = calendar.monthrange(year, month)  # counts from Monday, where cron counts from Sunday
        days = self._days | {length} if self._last_day else set(self._days)
        for weekday, week in self._weekdays:
            days.update(range((weekday - first - 1) % 7 + 1, length + 1, 7)[week - 1 if week > 0 else -1 :][:1])
        for near in self._workdays_near:
            if (day := near or length) <= length:
                if (first + day) % 7 == _SATURDAY:
                    day += -1 if day > 1 else 2
                elif (first + day) % 7 == _SUNDAY:
                    day += 1 if day < length else -2
                days.add(day)
        return sorted(day for day in days if day <= length)


@lru_cache(maxsize=1024)
def parse_cron(expression: str) -> Schedule:
    try:
        return Schedule(expression)
    except Invalid as error:
        raise Invalid(f"{quoted(expression)} is not a valid cron expression: {error}.") from None


def time_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (ZoneInfoNotFoundError, ValueError, OSError, ImportError, TypeError):  # the name is looked up as a path
        raise Invalid(f'{quoted(name)} is not a known time zone. Use an IANA name, such as "Europe/Paris".') from None


def next_launch_ns(periodic: Periodic, after_ns: int) -> int | None:
    """The first launch strictly after that time, or None if there never is one."""
    if not periodic.enabled:
        return None
    zone = time_zone(periodic.time_zone)
    launches = (parse_cron(cron).next_after(after_ns // SECOND, zone) for cron in periodic.crons)
    return min((launch * SECOND for launch in launches if launch is not None), default=None)
