from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim
from hypothesis import given
from hypothesis import strategies as st

from steppe.jobspec.cron import next_launch_ns, parse_cron, time_zone
from steppe.model.base import SECOND
from steppe.model.errors import Invalid
from steppe.model.job import Periodic
from tests.fuzzing import seeded


def launches(cron, after, zone=""):
    time_ns = int(after.timestamp()) * SECOND
    while (time_ns := next_launch_ns(Periodic((cron,), zone), time_ns)) is not None:
        yield datetime.fromtimestamp(time_ns // SECOND, UTC)


def local(cron, zone, after, count):
    times = launches(cron, datetime.fromisoformat(after).replace(tzinfo=ZoneInfo(zone)), zone)
    return [time.astimezone(ZoneInfo(zone)).strftime("%d %H:%M %z") for time in islice(times, count)]


# What Nomad 1.11.3 planned on Friday 25 December 2026, at 10:13 UTC.
NOMADS = {
    "0 0 1 1 * 2030": "2030-01-01 00:00:00",
    "5 0 0 1 1 * 2030": "2030-01-01 00:00:05",
    "0 0 13 * 5": "2027-01-01 00:00:00",
    "0 0 */2 * 5": "2026-12-27 00:00:00",
    "0 0 */1 * 5": "2026-12-26 00:00:00",
    "0 0 ? * 5": "2027-01-01 00:00:00",
    "0 0 L * *": "2026-12-31 00:00:00",
    "0 0 LW * *": "2026-12-31 00:00:00",
    "0 0 1W 5 *": "2027-05-03 00:00:00",
    "0 0 31W 1 *": "2027-01-29 00:00:00",
    "0 0 1,L 2 *": "2027-02-01 00:00:00",
    "0 0 * * 5L": "2027-01-29 00:00:00",
    "0 0 * * fri#2": "2027-01-08 00:00:00",
    "0 0 * * 7": "2026-12-27 00:00:00",
    "0 0 * * 5-7": "2026-12-26 00:00:00",
    "0 0 * * monday": "2026-12-28 00:00:00",
    "0 0 1 february *": "2027-02-01 00:00:00",
    "5/20 0 1 1 *": "2027-01-01 00:05:00",
    "@hourly": "2026-12-25 11:00:00",
    "@weekly": "2026-12-27 00:00:00",
    "@annually": "2027-01-01 00:00:00",
    "0 0 30 2 *": None,
    "0 0 1 1 * 2020": None,
}


@pytest.mark.parametrize(("cron", "expected"), NOMADS.items())
def test_the_next_launch_is_nomads(cron, expected):
    launch = next(launches(cron, datetime(2026, 12, 25, 10, 13, tzinfo=UTC)), None)
    assert (launch and launch.strftime("%Y-%m-%d %H:%M:%S")) == expected


MISTAKES = {
    "* * * *": "five fields",
    "* * * * * * * *": "five fields",
    "@reboot": "@daily",
    "60 * * * *": "minute must be from 0 to 59",
    "*/0 * * * *": "step",
    "*/61 * * * *": "step",
    "0 22-2 * * *": "backwards",
    "0 0 * * L": "weekday",
    "0 0 * * mon#6": "week after #",
    "0 0 1,,2 * *": "day of the month",
    "*/5 * * * * 30": "year must be from 1970",
}


@pytest.mark.parametrize(("cron", "words"), MISTAKES.items())
def test_a_mistake_is_named(cron, words):
    with pytest.raises(Invalid, match=words):
        parse_cron(cron)


@pytest.mark.parametrize("name", ["Mars/Olympus", "America", "../etc/passwd", "/etc/localtime", "a\0", "zone.tab"])
def test_an_unknown_time_zone_is_refused(name):
    with pytest.raises(Invalid, match="time zone"):
        time_zone(name)


def test_a_launch_is_strictly_later():
    every_second = Periodic(("* * * * * * *",))
    assert [next_launch_ns(every_second, time) for time in (SECOND - 1, SECOND)] == [SECOND, 2 * SECOND]


def test_the_earliest_of_several_schedules_wins_unless_they_are_off():
    crons = ("0 0 30 2 *", "2 * * * *", "1 * * * *")
    assert next_launch_ns(Periodic(crons), 0) == 60 * SECOND
    assert next_launch_ns(Periodic(crons, enabled=False), 0) is None


CLOCK_CHANGES = {
    "a skipped time gives no launch": (
        ("30 2 * * *", "America/New_York", "2019-03-09"),
        ["09 02:30 -0500", "11 02:30 -0400", "12 02:30 -0400"],
    ),
    "a time before the gap runs once": (
        ("30 1 * * *", "America/New_York", "2019-03-09"),
        ["09 01:30 -0500", "10 01:30 -0500", "11 01:30 -0400"],
    ),
    "a repeated time runs twice": (
        ("30 1 * * *", "America/New_York", "2019-11-02"),
        ["02 01:30 -0400", "03 01:30 -0400", "03 01:30 -0500", "04 01:30 -0500"],
    ),
    "a time after the repeat runs once": (
        ("30 2 * * *", "America/New_York", "2019-11-02"),
        ["02 02:30 -0400", "03 02:30 -0500", "04 02:30 -0500"],
    ),
    "a skipped midnight": (("@daily", "America/Sao_Paulo", "2018-11-02 12:00"), ["03 00:00 -0300", "05 00:00 -0200"]),
    "a day that starts at one": (("0 1 * * *", "America/Sao_Paulo", "2018-11-03 12:00"), ["04 01:00 -0200"]),
    "a repeated last hour": (
        ("30 23 * * *", "America/Sao_Paulo", "2019-02-16"),
        ["16 23:30 -0200", "16 23:30 -0300", "17 23:30 -0300"],
    ),
    "half an hour repeated": (
        ("45 1 * * *", "Australia/Lord_Howe", "2019-04-07"),
        ["07 01:45 +1100", "07 01:45 +1030", "08 01:45 +1030"],
    ),
    "a whole day skipped": (("0 12 * * *", "Pacific/Apia", "2011-12-29"), ["29 12:00 -1000", "31 12:00 +1400"]),
}


@pytest.mark.parametrize(("schedule", "expected"), CLOCK_CHANGES.values(), ids=CLOCK_CHANGES)
def test_clock_changes(schedule, expected):
    assert local(*schedule, len(expected)) == expected


@pytest.mark.parametrize("start", [datetime(2019, 3, 9, tzinfo=UTC), datetime(2019, 11, 2, tzinfo=UTC)], ids=str)
def test_an_hourly_job_runs_in_every_real_hour_through_a_clock_change(start):
    times = [start, *islice(launches("@hourly", start, "America/New_York"), 72)]
    assert [later - earlier for earlier, later in pairwise(times)] == [timedelta(hours=1)] * 72


def field(low, high, *specials):
    number = st.integers(low, high)
    span = st.lists(number, min_size=2, max_size=2, unique=True).map(lambda ends: f"{min(ends)}-{max(ends)}")
    stepped = st.builds("{}/{}".format, span, st.integers(1, 5))
    return st.sampled_from(["*", *specials]) | st.lists(number.map(str) | span | stepped, min_size=1, max_size=3).map(
        ",".join
    )


# A step over `*` is left out of the two day fields: cronsim then wants both to match, and Nomad either.
CRONS = st.tuples(
    field(0, 59, "*/7"),
    field(0, 23, "*/5"),
    field(1, 28, "L", "LW"),
    field(1, 12, "JAN-MAR", "*/4"),
    field(0, 7, "5L", "1#3", "MON-FRI"),
).map(" ".join)


@seeded
@given(CRONS, st.datetimes(datetime(2000, 1, 1), datetime(2060, 1, 1), timezones=st.just(UTC)))
def test_launches_agree_with_cronsim(cron, after):
    assert list(islice(launches(cron, after), 4)) == list(islice(CronSim(cron, after), 4))
