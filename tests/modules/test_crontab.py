"""When a schedule is due, across changes of the clocks."""

import datetime
import itertools
import random
import time
import zoneinfo

import pytest

from moorage.modules.crontab import next_after

SPRING, AUTUMN = "2026-03-28 23:10", "2026-10-24 23:10"  # Berlin changes at 01:00 UTC, next day


@pytest.fixture
def set_zone():
    with pytest.MonkeyPatch.context() as patch:
        yield lambda name: (patch.setenv("TZ", name), time.tzset())
    time.tzset()


def ticks(crontab, moment):
    while True:
        yield (moment := next_after(crontab, moment))


def in_utc(crontab, start, count):
    found = ticks(crontab, datetime.datetime.fromisoformat(f"{start}Z").timestamp())
    return [time.strftime("%d %H:%M", time.gmtime(t)) for t in itertools.islice(found, count)]


CHANGES = {
    "noon in spring": ("0 12 * * *", "2026-03-28 00:00", ["28 11:00", "29 10:00"]),
    "noon in autumn": ("0 12 * * *", "2026-10-24 00:00", ["24 10:00", "25 11:00"]),
    "skipped": ("30 2 * * *", SPRING, ["29 01:00", "30 00:30"]),
    "several skipped": ("*/20 2 * * *", SPRING, ["29 01:00", "30 00:00"]),
    "repeated": ("30 2 * * *", AUTUMN, ["25 00:30", "26 01:30"]),
    "a start in the repeat": ("30 2 * * *", "2026-10-25 01:10", ["26 01:30"]),
    "hourly in spring": ("30 * * * *", SPRING, ["28 23:30", "29 00:30", "29 01:30", "29 02:30"]),
    "hourly in autumn": ("@hourly", AUTUMN, ["25 00:00", "25 01:00", "25 02:00"]),
    "each hour, as a range": ("0 0 0-23 ? * ?", AUTUMN, ["25 00:00", "25 01:00", "25 02:00"]),
    "months ahead": ("@monthly", "2026-03-02 00:00", ["31 22:00", "30 22:00"]),
    "an interval": ("@every 1h30m", AUTUMN, ["25 00:40", "25 02:10"]),
}


@pytest.mark.parametrize(
    ("zone", "prefix"),
    [
        ("Europe/Berlin", ""),
        ("CET-1CEST,M3.5.0,M10.5.0/3", ""),
        ("Asia/Tokyo", "TZ=Europe/Berlin "),
        ("UTC", "CRON_TZ=Europe/Berlin  "),
    ],
)
def test_a_schedule_keeps_to_the_clock(set_zone, zone, prefix):
    set_zone(zone)
    found = {
        name: in_utc(prefix + crontab, start, len(expected))
        for name, (crontab, start, expected) in CHANGES.items()
    }
    assert found == {name: case[2] for name, case in CHANGES.items()}


@pytest.mark.parametrize("name", ["America/New_York", "America/Santiago", "Australia/Lord_Howe"])
def test_a_daily_schedule_runs_once_on_each_day_of_a_year(name):
    zone, chance = zoneinfo.ZoneInfo(name), random.Random(name)
    start = datetime.datetime(2026, 1, 1, tzinfo=zone)
    for hour in (0, 1, 2, 23):
        found = ticks(f"TZ={name} {chance.randrange(60)} {hour} * * *", start.timestamp() - 1)
        days = [datetime.datetime.fromtimestamp(t, zone) for t in itertools.islice(found, 365)]
        assert [each.timetuple().tm_yday for each in days] == list(range(1, 366))
        assert sum(each.hour != hour for each in days) <= 1


@pytest.mark.parametrize(("duration", "seconds"), [("1.5m", 90), ("2500ms", 2), ("1ns", 1)])
def test_an_interval_counts_in_whole_seconds(duration, seconds):
    assert next_after(f"@every {duration}", 100.7) == 100 + seconds


@pytest.mark.parametrize(
    ("crontab", "words"),
    [
        ("TZ=Europe/Atlantis 0 0 * * *", "Europe/Atlantis is no known time zone"),
        ("TZ=Europe 0 0 * * *", "Europe is no known time zone"),
        ("@every 1d", "1d is not a duration"),
        ("0 0 0 1 1 * 2020", "five fields"),
        ("0 0 30 2 *", "failed to find"),
    ],
)
def test_a_bad_crontab_is_refused(crontab, words):
    with pytest.raises(ValueError, match=words):
        next_after(crontab, 0)
