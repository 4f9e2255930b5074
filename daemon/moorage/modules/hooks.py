"""Runs executables in addon-operator's protocol. All of it is slow work."""

import dataclasses
import json
import os
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, NamedTuple

from oslo_log import log

from moorage import documents
from moorage.modules import hook_files, masking
from moorage.modules.bindings import Bindings, read_bindings
from moorage.records import Json
from moorage_rpc import processes
from moorage_rpc.exceptions import ExecutableFailed

LOG = log.getLogger(__name__)

_CONFIG_SECONDS = 10.0
_RESULT_BYTES = 2**20
_LOGGED_CHARACTERS = 4000


class Hook(NamedTuple):
    name: str  # its path below the folder of hooks
    path: Path
    bindings: Bindings


class Inputs(NamedTuple):
    values: Json
    settings: Json


class Patches(NamedTuple):
    values: list[Json] | None  # None if the hook wrote nothing, which is not an empty patch
    settings: list[Json]


@dataclasses.dataclass(frozen=True)
class Shell:
    timeout: float
    cancelled: threading.Event

    def configure(self, name: str, path: Path, stages: tuple[str, ...]) -> Hook:
        hook_files.refuse_unrunnable(path)
        seconds = min(self.timeout, _CONFIG_SECONDS)
        with masking.in_errors(_environment_secrets(), but=path):
            text = processes.run([path, "--config"], seconds, self.cancelled)
        return Hook(name, path, read_bindings(text, stages, path))

    def run_hook(self, hook: Hook, contexts: list[Json], inputs: Inputs) -> Patches:
        outputs = ["VALUES_JSON_PATCH_PATH", "CONFIG_VALUES_JSON_PATCH_PATH"]
        said, *texts = self._run(hook.path, inputs, outputs, BINDING_CONTEXT_PATH=contexts)
        values, settings = (_operations(text, hook.path) for text in texts)
        written = {str(each.get("path")): each.get("value") for each in (*values, *settings)}
        _log(hook.path, said, [_sensitive(inputs), written])
        return Patches(values if texts[0] else None, settings)

    def ask_enabled(self, script: Path, inputs: Inputs) -> tuple[bool, str]:
        """The verdict of a module's `enabled` script, and its reason."""
        said, result, reason = self._run(
            script, inputs, ["MODULE_ENABLED_RESULT", "MODULE_ENABLED_REASON"]
        )
        _log(script, said, _sensitive(inputs))
        if result not in ("true", "false"):
            raise ExecutableFailed(
                f"{script} wrote neither true nor false to $MODULE_ENABLED_RESULT"
            )
        return result == "true", masking.masked(reason, masking.values_in(_sensitive(inputs)))[
            :1000
        ]

    def jq(self, program: str, values: list[Any]) -> list[Any]:
        if not values:
            return []
        with tempfile.NamedTemporaryFile("w+", prefix="moorage-") as file:
            json.dump(values, file)
            file.flush()
            command = [
                sys.executable,
                "-P",
                Path(__file__).with_name("jq_filter.py"),
                program,
                file.name,
            ]
            processes.run(command, self.timeout, self.cancelled)  # type: ignore[arg-type]
            return list(json.loads(Path(file.name).read_text()))

    def _run(self, path: Path, inputs: Inputs, outputs: list[str], **more: Any) -> list[str]:
        """Gives the standard output, and then the text of each output file."""
        hook_files.refuse_unrunnable(path)
        given = {"VALUES_PATH": inputs.values, "CONFIG_VALUES_PATH": inputs.settings, **more}
        with tempfile.TemporaryDirectory(prefix="moorage-", ignore_cleanup_errors=True) as folder:
            files = {name: Path(folder, name.lower()) for name in (*given, *outputs)}
            for name, file in files.items():
                file.touch(0o600)
                file.write_text(json.dumps(given[name]) if name in given else "")
            environment = {name: str(file) for name, file in files.items()}
            with masking.in_errors(_sensitive(inputs), but=path):
                said = processes.run([path], self.timeout, self.cancelled, environment)
            return [said.strip(), *(_result(files[name], f"{path}: ${name}") for name in outputs)]


def _sensitive(inputs: Inputs) -> list[Json]:
    """All that an executable is given, and might print, as `set -x` does."""
    return [_environment_secrets(), inputs.settings, inputs.values]


def _environment_secrets() -> Json:
    return {name: value for name, value in os.environ.items() if masking.is_secret(name)}


def _log(path: Path, said: str, sensitive: Any) -> None:
    if said:  # masked before it is cut, or a part of a secret could be left
        text = masking.masked(said[-16 * _LOGGED_CHARACTERS :], masking.values_in(sensitive))
        LOG.info("%s: %s", path, text[-_LOGGED_CHARACTERS:])


def _result(file: Path, place: str) -> str:
    if file.exists() and file.stat().st_size > _RESULT_BYTES:
        raise ExecutableFailed(f"{place} is past the limit of 1 MiB")
    return documents.read_text(file).strip()


def _operations(text: str, hook: Path) -> list[Json]:
    """A JSON Patch, or operations and patches one after another, as shell hooks append them."""
    operations: list[Any] = []
    try:
        while text:
            value, end = json.JSONDecoder().raw_decode(text)
            operations += value if isinstance(value, list) else [value]
            text = text[end:].lstrip()
    except (ValueError, RecursionError) as error:
        raise ExecutableFailed(f"{hook} wrote a patch that is not JSON: {error}") from None
    if not all(isinstance(operation, dict) for operation in operations):
        raise ExecutableFailed(f"{hook} wrote a patch whose operations are not objects")
    return operations
