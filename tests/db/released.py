"""Reads the stores that release 0.1.0 wrote."""

import json

from tests import DATA

FOLDER = DATA / "released/0001"


def lines_of(name):
    return (FOLDER / f"{name}.jsonl").read_text().splitlines()


def rows_of(lines):
    return [(entry["table"], entry["row"]) for entry in map(json.loads, lines) if "table" in entry]
