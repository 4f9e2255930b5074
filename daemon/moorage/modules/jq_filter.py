"""Compiles and applies jq programs. Even compiling can exhaust memory, so use the sandbox."""

import json
import re
from typing import Any

import jq

from moorage_rpc.exceptions import InvalidRequest

_GROWTH_BYTES = 16 * 2**20


def check(programs: list[str], place: str) -> None:
    for program in programs:
        try:
            jq.compile(program)
        except ValueError as error:
            raise InvalidRequest(f"{place}: jqFilter: {error}") from None


def apply(program: str, values: list[Any]) -> list[Any]:
    """Returns, for each value, the program's one result, a list of several, or None."""
    bytes_left = len(json.dumps(values)) + _GROWTH_BYTES  # the daemon will hold all of it
    results: list[list[Any]] = []
    try:
        compiled = jq.compile(program)
        for value in values:
            results.append([])
            for result in compiled.input_value(value):
                if (bytes_left := bytes_left - len(json.dumps(result)) - len(", ")) < 0:
                    problem = "it gives over 16 MiB more than it is given"
                    raise InvalidRequest(f"jqFilter {program}: {problem}")
                results[-1].append(result)
    except ValueError as error:
        # jq quotes the values that it fails on, and a record may hold a secret.
        reason = re.sub(r"""(?s)[("'].*[)"']""", "(...)", str(error))
        raise InvalidRequest(f"jqFilter {program}: {reason}") from None
    return [each[0] if len(each) == 1 else each or None for each in results]
