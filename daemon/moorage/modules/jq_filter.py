"""Applies a jq program to each value of a JSON list: `python jq_filter.py PROGRAM FILE`.

It is a program of its own because nothing can interrupt a jq program that never ends.
"""

import json
import re
import sys
from pathlib import Path

import jq


def main(program: str, file: str) -> None:
    path = Path(file)
    try:
        compiled = jq.compile(program)
        results = [compiled.input_value(value).all() for value in json.loads(path.read_text())]
    except ValueError as error:
        # jq quotes the values that it fails on, and a record may hold a secret.
        reason = re.sub(r"""(?s)[("'].*[)"']""", "(...)", str(error))
        sys.exit(f"jqFilter {program}: {reason}")
    path.write_text(json.dumps([each[0] if len(each) == 1 else each or None for each in results]))


if __name__ == "__main__":
    main(*sys.argv[1:])
