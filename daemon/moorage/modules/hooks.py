"""Runs executables in addon-operator's protocol. All of it is slow work."""

import dataclasses
import json
import os
import re
import stat
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from oslo_log import log

from moorage import documents
from moorage.modules import hook_files, jq_filter, masking, patches, sandbox, templates
from moorage.modules.bindings import Bindings, read_bindings
from moorage.records import Json, is_too_deep
from moorage_rpc import processes
from moorage_rpc.exceptions import ExecutableFailed
from moorage_rpc.targets import MAX_NESTING

LOG = log.getLogger(__name__)

_CONFIG_SECONDS = 10.0
_SANDBOX_SECONDS = 60.0
_RESULT_BYTES = 2**20
_LOGGED_CHARACTERS = 4000
_NOT_SPACE = re.compile(r"\S")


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
class Executor:
    timeout: float
    cancelled: threading.Event

    def configure(self, name: str, path: Path, stages: tuple[str, ...]) -> Hook:
        hook_files.refuse_unrunnable(path)
        seconds = min(self.timeout, _CONFIG_SECONDS)
        with masking.in_errors(_environment_secrets(), but=path):
            text = processes.run([path, "--config"], seconds, self.cancelled)
        bindings, place = read_bindings(text, stages, path), f"{path} --config"
        if programs := [watch.jq_filter for watch in bindings.watches if watch.jq_filter]:
            self._sandboxed(f"{place}: jqFilter", jq_filter.check, programs, place)
        return Hook(name, path, bindings)

    def run_hook(self, hook: Hook, contexts: list[Json], inputs: Inputs) -> Patches:
        outputs = ["VALUES_JSON_PATCH_PATH", "CONFIG_VALUES_JSON_PATCH_PATH"]
        stdout, *texts = self._run(hook.path, inputs, outputs, BINDING_CONTEXT_PATH=contexts)
        values, settings = (_operations(text, hook.path) for text in texts)
        written = {str(each.get("path")): each.get("value") for each in (*values, *settings)}
        _log(hook.path, stdout, [_sensitive(inputs), written])
        return Patches(values if texts[0] else None, settings)

    def ask_enabled(self, script: Path, inputs: Inputs) -> tuple[bool, str]:
        """The verdict of a module's `enabled` script, and its reason."""
        stdout, result, reason = self._run(
            script, inputs, ["MODULE_ENABLED_RESULT", "MODULE_ENABLED_REASON"]
        )
        _log(script, stdout, _sensitive(inputs))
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
        return list(self._sandboxed(f"jqFilter {program}", jq_filter.apply, program, values))

    def render(
        self, folder: Path, kinds: list[str], values: Json, global_values: Json
    ) -> templates.Render:
        if not templates.names_in(folder):
            return templates.Render({}, {})
        name, arguments = f"Rendering {folder}/templates", (kinds, values, global_values)
        return templates.Render(*self._sandboxed(name, templates.render, str(folder), *arguments))

    def _sandboxed(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        seconds = min(self.timeout, _SANDBOX_SECONDS)
        return sandbox.call(name, function, arguments, seconds, self.cancelled)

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

            def check_outputs() -> None:
                for name in outputs:
                    _check_output(files[name], f"{path}: ${name}")

            with masking.in_errors(_sensitive(inputs), but=path):
                stdout = processes.run(
                    [path], self.timeout, self.cancelled, environment, check=check_outputs
                )
            check_outputs()
            return [stdout.strip(), *(documents.read_text(files[name]).strip() for name in outputs)]


def _sensitive(inputs: Inputs) -> list[Json]:
    """All that an executable is given, and might print, as `set -x` does."""
    return [_environment_secrets(), inputs.settings, inputs.values]


def _environment_secrets() -> Json:
    return {name: value for name, value in os.environ.items() if masking.is_secret(name)}


def _log(path: Path, stdout: str, sensitive: Any) -> None:
    if stdout:  # masked before it is cut, or a part of a secret could be left
        text = masking.masked(stdout[-16 * _LOGGED_CHARACTERS :], masking.values_in(sensitive))
        LOG.info("%s: %s", path, text[-_LOGGED_CHARACTERS:])


def _check_output(file: Path, place: str) -> None:
    try:
        found = file.stat()
    except OSError:  # the hook may be replacing it; if it stays away, reading it will say so
        return
    if not stat.S_ISREG(found.st_mode):
        raise ExecutableFailed(f"{place} is no longer a plain file")
    if found.st_size > _RESULT_BYTES:
        raise ExecutableFailed(f"{place} is past the limit of 1 MiB")


def _operations(text: str, hook: Path) -> list[Json]:
    """A JSON Patch, or operations and patches one after another, as shell hooks append them."""
    operations: list[Any] = []
    decoder, end = json.JSONDecoder(), 0
    try:
        while found := _NOT_SPACE.search(text, end):
            value, end = decoder.raw_decode(text, found.start())
            operations += value if isinstance(value, list) else [value]
    except (ValueError, RecursionError) as error:
        raise ExecutableFailed(f"{hook} wrote a patch that is not JSON: {error}") from None
    if not all(isinstance(operation, dict) for operation in operations):
        raise ExecutableFailed(f"{hook} wrote a patch whose operations are not objects")
    if len(operations) > patches.MAX_OPERATIONS or is_too_deep(operations):
        limits = f"{patches.MAX_OPERATIONS:,} operations or {MAX_NESTING} levels of nesting"
        raise ExecutableFailed(f"{hook} wrote a patch that is past the limit of {limits}")
    return operations
