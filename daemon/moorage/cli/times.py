"""Reads durations and moments from the command line."""

import argparse
import contextlib
import datetime
import re
import time

from moorage.cli.command import arg

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def duration(text: str) -> float:
    if not re.fullmatch(r"(\d+(\.\d+)?[smhd])*(\d+(\.\d+)?[smhd]?)", text):
        raise argparse.ArgumentTypeError(f"{text} is not a time such as 90s, 30m or 1h30m")
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(r"([\d.]+)(\w?)", text))


def _past_moment(text: str) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.datetime.fromisoformat(text).timestamp()
    with contextlib.suppress(argparse.ArgumentTypeError):
        return max(0.0, time.time() - duration(text))
    raise argparse.ArgumentTypeError(f"{text} is not an age such as 2h, or a date and time")


SINCE = arg(
    "--since",
    type=_past_moment,
    default=0.0,
    metavar="TIME",
    help="An age such as 2h, or a local time such as '2026-05-01 14:00'. Default: no limit.",
)
