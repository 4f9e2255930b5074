"""Works out when a schedule is next due, by the clock of its time zone."""

import bisect
import datetime
import math
import re
import time
import zoneinfo
from collections.abc import Callable, Iterator

import croniter

Offset = Callable[[int], int]  # a zone's seconds ahead of UTC at a moment

_DAY = 86400
_EVERY = "@every "
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = re.compile(rf"(\d{{1,18}}(?:\.\d*)?|\.\d+)({'|'.join(_UNITS)})")


def next_after(crontab: str, moment: float) -> float:
    """Returns the first tick after a moment, or raises `ValueError` for a bad crontab."""
    offset, fields = _split_zone(" ".join(crontab.split()))
    if fields.startswith(_EVERY):
        return math.floor(moment) + _seconds(fields.removeprefix(_EVERY))
    if not fields.startswith("@") and len(fields.split()) not in (5, 6):
        raise ValueError("it needs five fields, or six with seconds first")
    fields = fields.replace("?", "*")
    hours = croniter.croniter(fields, second_at_beginning=True).expanded[1]
    is_hourly = hours == ["*"] or len(hours) == 24
    return (_next_shown if is_hourly else _next_once)(fields, offset, math.floor(moment))


def _next_once(fields: str, offset: Offset, moment: int) -> int:
    """Gives each time of day one tick, even if the clock skips or repeats that time."""
    ticks = (_first_reached(each, offset) for each in _readings(fields, moment + offset(moment)))
    return next(tick for tick in ticks if tick > moment)


def _next_shown(fields: str, offset: Offset, moment: int) -> int:
    """Ticks whenever the clock shows a matching time, so a change leaves the pace as it is."""
    while True:
        ahead = offset(moment + 1)
        tick = next(_readings(fields, moment + ahead)) - ahead
        if offset(tick) == ahead:
            return tick
        moment = _change_between(moment + 1, tick, offset) - 1


def _readings(fields: str, after: int) -> Iterator[int]:
    """Yields the clock readings that match, each as if it were a time in UTC."""
    start = datetime.datetime.fromtimestamp(after, datetime.UTC)
    matches = croniter.croniter(fields, start, second_at_beginning=True)
    while True:
        yield round(matches.get_next(float))


def _first_reached(reading: int, offset: Offset) -> int:
    """Returns the moment at which the clock first shows a reading, or jumps over it."""
    early, late = sorted(reading - offset(reading + days * _DAY) for days in (-1, 1))
    for moment in (early, late):
        if moment + offset(moment) == reading:
            return moment
    return _change_between(early, late, offset)


def _change_between(start: int, end: int, offset: Offset) -> int:
    before = offset(start)
    return start + bisect.bisect_left(range(start, end), True, key=lambda t: offset(t) != before)


def _split_zone(crontab: str) -> tuple[Offset, str]:
    found = re.fullmatch(r"(?:CRON_)?TZ=(\S*) (.*)", crontab)
    name, fields = (found[1] or "UTC", found[2]) if found else ("Local", crontab)
    if name == "Local":
        # The C library also reads a POSIX rule in TZ, which `zoneinfo` does not.
        return lambda moment: time.localtime(moment).tm_gmtoff, fields
    try:
        zone = zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name} is no known time zone, such as Europe/Berlin") from None

    def offset(moment: int) -> int:
        ahead = datetime.datetime.fromtimestamp(moment, zone).utcoffset()
        return int(ahead.total_seconds()) if ahead else 0

    return offset, fields


def _seconds(duration: str) -> int:
    """Reads a duration as Go writes it. As in addon-operator, it counts in whole seconds."""
    if _TERM.sub("", duration):
        raise ValueError(f"{duration} is not a duration such as 90s or 1h30m")
    terms = _TERM.findall(duration)
    return max(1, int(sum(float(count) * _UNITS[unit] for count, unit in terms)))
