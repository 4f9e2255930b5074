"""Calls a function in a child process, with low priority and limits on time and memory.

Templates and jq programs run there, because nothing can interrupt a thread that never ends.
"""

import importlib
import json
import os
import resource
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from moorage_rpc import processes
from moorage_rpc.exceptions import ExecutableFailed, InvalidRequest

_MEMORY_BYTES = 512 * 2**20
_MEMORY_PER_BYTE = 30  # for each byte of input, which is held as text, as objects and as a result
_OUT_OF_MEMORY = "went past the limit of 512 MiB of memory"
_REFUSAL_CHARACTERS = 2**16
_NICENESS = 10


def call(
    name: str,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    seconds: float,
    cancelled: threading.Event,
) -> Any:
    """Calls a top-level function that takes and returns JSON data. Errors start with `name`."""
    with tempfile.TemporaryDirectory(prefix="moorage-") as folder:
        file = Path(folder, "exchange")
        request = [function.__module__, function.__name__, arguments, seconds, str(Path.cwd())]
        file.write_text(json.dumps(request))
        command = [sys.executable, "-P", "-m", __name__, str(file)]
        try:
            processes.run(command, seconds, cancelled)
        except ExecutableFailed as error:
            problem = str(error).removeprefix(sys.executable)
            if "allocate memory" in problem:  # what jq prints before it aborts
                problem = f" {_OUT_OF_MEMORY}"
            raise ExecutableFailed(f"{name}{problem}") from None
        outcome = json.loads(file.read_text())
    if "result" not in outcome:
        raise InvalidRequest(outcome.get("refusal", f"{name} {_OUT_OF_MEMORY}"))
    return outcome["result"]


def _serve(file: Path) -> None:
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    memory = _MEMORY_BYTES + _MEMORY_PER_BYTE * file.stat().st_size
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    module, function, arguments, seconds, folder = json.loads(file.read_text())
    signal.setitimer(signal.ITIMER_REAL, seconds + 1)  # ends the child if the daemon is killed
    os.chdir(folder)
    try:
        result = getattr(importlib.import_module(module), function)(*arguments)
        text = json.dumps({"result": result})
    except InvalidRequest as error:
        text = json.dumps({"refusal": str(error)[:_REFUSAL_CHARACTERS]})
    except MemoryError:
        text = "{}"
    file.write_text(text)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
