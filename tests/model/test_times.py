"""These tests read typed times, around both changes of summer time."""

import time
from datetime import datetime

import pytest

from batch_backend.model.times import describe_own_zone, parse_past_time, parse_start_time, zone_from


@pytest.fixture(autouse=True)
def in_berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("now", "typed", "meant"),
    [
        ("2027-01-10T12:00+01", "22:00", "2027-01-10T22:00+01"),
        ("2027-01-10T12:00+01", " 9:05:30 ", "2027-01-11T09:05:30+01"),
        ("2027-01-10T22:00+01", "22:00", "2027-01-11T22:00+01"),
        ("2027-03-27T23:00+01", "22:00", "2027-03-28T22:00+02"),
        ("2027-03-27T23:00+01", "2:30", "2027-03-28T03:30+02"),
        ("2027-03-27T23:00+01", "+4h", "2027-03-28T04:00+02"),
        ("2027-10-31T01:00+02", "2:30", "2027-10-31T02:30+02"),
        ("2027-10-31T02:45+02", "2:30", "2027-10-31T02:30+01"),
        ("2027-01-10T12:00+01", "2027-07-01 08:00", "2027-07-01T08:00+02"),
        ("2027-01-10T12:00+01", "2027-07-01t08:00z", "2027-07-01T08:00+00"),
        ("2027-01-10T12:00+01", "2027-07-01", "2027-07-01T00:00+02"),
    ],
)
def test_a_start_time(now, typed, meant):
    assert parse_start_time(typed, seconds(now)).timestamp() == seconds(meant)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2h", "2027-03-28T10:00+02"),
        ("8:00", "2027-03-28T08:00+02"),
        ("22:00", "2027-03-27T22:00+01"),
        ("Today", "2027-03-28T00:00+01"),
        ("yesterday", "2027-03-27T00:00+01"),
        ("2027-01-31", "2027-01-31T00:00+01"),
    ],
)
def test_a_past_time(typed, meant):
    assert parse_past_time(typed, seconds("2027-03-28T12:00+02")).timestamp() == seconds(meant)


@pytest.mark.parametrize("typed", ["", "22", "25:00", "10pm", "2h", "0001-01-01", "9999-12-31", "2027-02-30"])
def test_a_bad_start_time_is_refused_with_examples(typed):
    with pytest.raises(ValueError, match="write it like 22:00"):
        parse_start_time(typed)


def test_a_readers_zone():
    winter = datetime(2027, 1, 1)
    summer = datetime(2027, 7, 1)
    assert zone_from(describe_own_zone()) is None
    assert zone_from("-18000 America/New_York").utcoffset(summer).total_seconds() == -4 * 3600
    assert zone_from("32400 JST-9").utcoffset(winter).total_seconds() == 9 * 3600
    assert zone_from("0").utcoffset(winter).total_seconds() == 0
