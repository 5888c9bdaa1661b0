import pytest

from steppe.hcl.duration import format_duration, parse_duration
from steppe.model.errors import Invalid

DURATIONS = {
    "0": (0, "0s"),
    "-0": (0, "0s"),
    "7ns": (7, "7ns"),
    "1500ns": (1500, "1.5µs"),
    "2us": (2000, "2µs"),
    ".5s": (500_000_000, "500ms"),
    "5.s": (5 * 10**9, "5s"),
    "+90s": (90 * 10**9, "1m30s"),
    "-1.5h": (-5400 * 10**9, "-1h30m0s"),
    "1h1ms": (3600 * 10**9 + 10**6, "1h0m0.001s"),
    "9223372036854775807ns": (2**63 - 1, "2562047h47m16.854775807s"),
}


@pytest.mark.parametrize("text", DURATIONS)
def test_durations_read_and_print_as_in_go(text):
    ns, printed = DURATIONS[text]
    assert parse_duration(text) == ns
    assert format_duration(ns) == printed


@pytest.mark.parametrize("text", ["", "-", "5", "s", ".s", "1d", "1 s", "1s ", "1..2s", "1h-3m", "9" * 5000 + "h"])
def test_other_text_is_refused(text):
    with pytest.raises(Invalid, match="not a valid duration"):
        parse_duration(text)
