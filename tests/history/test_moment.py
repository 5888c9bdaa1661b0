from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from steppe.model.base import SECOND
from steppe.model.errors import Invalid
from steppe.moment import Moment, read_moment

BERLIN = ZoneInfo("Europe/Berlin")


def at(text):
    return int(datetime.fromisoformat(text).timestamp()) * SECOND


NOW = at("2026-12-25T12:00:00Z")
TIMES = {
    "now": NOW,
    "2h": at("2026-12-25T10:00:00Z"),
    " 1h 30m ago ": at("2026-12-25T10:30:00Z"),
    "-1.5d": at("2026-12-24T00:00:00Z"),
    "03:12": at("2026-12-25T02:12:00Z"),
    "23:00": at("2026-12-24T22:00:00Z"),
    "2026-12-25": at("2026-12-24T23:00:00Z"),
    "2026-07-01 03:12": at("2026-07-01T01:12:00Z"),
    "2026-12-25t03:12:00z": at("2026-12-25T03:12:00Z"),
    "2026-12-25T03:12:00.123456789-05:00": at("2026-12-25T08:12:00Z") + 123456789,
    "2026-12-25T03:12:00 02:00": at("2026-12-25T01:12:00Z"),  # a "+" that was not escaped in a URL
    str(NOW): NOW,
}


@pytest.mark.parametrize(("text", "time_ns"), TIMES.items())
def test_a_time_is_read_as_people_type_it(text, time_ns):
    assert read_moment(text, NOW, BERLIN) == Moment(time_ns, is_time=True)


def test_a_small_number_is_an_index():
    assert read_moment("1200", NOW) == Moment(1200, is_time=False)


@pytest.mark.parametrize("text", ["", "soon", "-5", "2026-13-01", "25:00", "2x", "9" * 30, "1e3"])
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(Invalid, match='"2h" for two hours ago'):
        read_moment(text, NOW)
