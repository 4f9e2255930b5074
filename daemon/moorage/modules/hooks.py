"""Runs executables in addon-operator's protocol. Call it outside a transaction."""

import dataclasses
import json
import os
import stat
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from oslo_log import log

from moorage import documents, masking, scalars
from moorage.modules import hook_files, jq_filter, openapi, patches, sandbox, templates
from moorage.modules.bindings import Bindings, read_bindings
from moorage.records import Json, is_too_deep
from moorage_rpc import processes
from moorage_rpc.exceptions import ExecutableFailed
from moorage_rpc.inputs import read_text
from moorage_rpc.targets import MAX_NESTING

LOG = log.getLogger(__name__)

_CONFIG_SECONDS = 10.0
_SANDBOX_SECONDS = 60.0
_RESULT_BYTES = 2**20
_LOGGED_CHARACTERS = 4000


class Hook(NamedTuple):
    """An executable, and the bindings that make it run."""

    name: str  # its path below the folder of hooks
    path: Path
    bindings: Bindings


class Inputs(NamedTuple):
    """The values and settings that an executable is given."""

    values: Json
    settings: Json


class Patches(NamedTuple):
    """The JSON Patch operations that a hook has written."""

    values: list[Json] | None  # None if the hook wrote nothing, which differs from an empty patch
    settings: list[Json]


@dataclasses.dataclass(frozen=True)
class Executor:
    """Runs one task's hooks, scripts, templates and jq programs in child processes."""

    timeout: float
    cancelled: threading.Event

    def configure(self, name: str, path: Path, stages: tuple[str, ...]) -> Hook:
        hook_files.refuse_unrunnable(path)
        seconds = min(self.timeout, _CONFIG_SECONDS)
        with masking.masking_values(_environment_secrets(), but=path):
            text = processes.run([path, "--config"], seconds, self.cancelled)
        bindings, place = read_bindings(text, stages, path), f"{path} --config"
        if programs := [watch.jq_filter for watch in bindings.watches if watch.jq_filter]:
            self._sandboxed(f"{place}: jqFilter", jq_filter.check, programs, place)
        return Hook(name, path, bindings)

    def run_hook(self, hook: Hook, contexts: list[Json], inputs: Inputs) -> Patches:
        outputs = ["VALUES_JSON_PATCH_PATH", "CONFIG_VALUES_JSON_PATCH_PATH"]
        outputs += ["KUBERNETES_PATCH_PATH", "METRICS_PATH"]
        stdout, *texts, objects, metrics = self._run(
            hook.path, inputs, outputs, BINDING_CONTEXT_PATH=contexts
        )
        if objects:
            raise ExecutableFailed(
                f"{hook.path} wrote to $KUBERNETES_PATCH_PATH, but moorage has no Kubernetes "
                "objects to change; patch the values, and declare records in a template"
            )
        if metrics:
            LOG.warning("%s wrote to $METRICS_PATH, which moorage does not export", hook.path)
        values, settings = (_operations(text, hook.path) for text in texts)
        written = {str(each.get("path")): each.get("value") for each in (*values, *settings)}
        _log(hook.path, stdout, [_sensitive(inputs), written])
        return Patches(values if texts[0] else None, settings)

    def ask_enabled(self, script: Path, inputs: Inputs) -> tuple[bool, str]:
        """Runs a module's `enabled` script, and returns its answer and its reason."""
        outputs = ["MODULE_ENABLED_RESULT", "MODULE_ENABLED_REASON"]
        stdout, result, reason = self._run(script, inputs, outputs)
        _log(script, stdout, _sensitive(inputs))
        if result not in ("true", "false"):
            raise ExecutableFailed(f"{script} wrote neither true nor false to ${outputs[0]}")
        reason = masking.masked_values(reason, _sensitive(inputs))
        return result == "true", reason[:1000]

    def jq(self, program: str, values: list[Any]) -> list[Any]:
        if not values:
            return []
        return list(self._sandboxed(f"jqFilter {program}", jq_filter.apply, program, values))

    def render(
        self, folder: Path, kinds: list[str], variables: Json, as_typed: Json
    ) -> templates.Render:
        if not templates.names_in(folder):
            return templates.Render({}, {})
        name, arguments = f"Rendering {folder}/templates", (kinds, variables, as_typed)
        render = templates.Render(*self._sandboxed(name, templates.render, str(folder), *arguments))
        scalars.restore(render.records, render.typed)
        return render

    def validate(self, checks: list[openapi.Check]) -> None:
        self._sandboxed(f"Checking values by {checks[0][0]}", openapi.validate, checks)

    def _sandboxed(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        seconds = min(self.timeout, _SANDBOX_SECONDS)
        return sandbox.call(name, function, arguments, seconds, self.cancelled)

    def _run(self, path: Path, inputs: Inputs, outputs: list[str], **more: Any) -> list[str]:
        """Runs an executable, and returns its standard output and each output file's text."""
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

            with masking.masking_values(_sensitive(inputs), but=path):
                stdout = processes.run(
                    [path], self.timeout, self.cancelled, environment, check=check_outputs
                )
            check_outputs()
            return [stdout.strip(), *(read_text(files[name]).strip() for name in outputs)]


def _sensitive(inputs: Inputs) -> list[Json]:
    """Returns everything that an executable is given and might print, as `set -x` does."""
    return [_environment_secrets(), inputs.settings, inputs.values]


def _environment_secrets() -> Json:
    return {name: value for name, value in os.environ.items() if masking.is_secret(name)}


def _log(path: Path, stdout: str, sensitive: Any) -> None:
    if stdout:  # masked before it is cut, or a part of a secret could be left
        text = masking.masked_values(stdout[-16 * _LOGGED_CHARACTERS :], sensitive)
        LOG.info("%s: %s", path, text[-_LOGGED_CHARACTERS:])


def _check_output(file: Path, place: str) -> None:
    try:
        found = file.stat()
    except OSError:  # the hook may be replacing the file; if not, reading it will fail later
        return
    if not stat.S_ISREG(found.st_mode):
        raise ExecutableFailed(f"{place} is no longer a plain file")
    if found.st_size > _RESULT_BYTES:
        raise ExecutableFailed(f"{place} is past the limit of 1 MiB")


def _operations(text: str, hook: Path) -> list[Json]:
    """Parses a JSON Patch, or several patches and operations as shell hooks append them."""
    values = documents.json_values(
        text, lambda _, error: ExecutableFailed(f"{hook} wrote a patch that is not JSON: {error}")
    )
    operations = [op for _, each in values for op in (each if isinstance(each, list) else [each])]
    if not all(isinstance(operation, dict) for operation in operations):
        raise ExecutableFailed(f"{hook} wrote a patch whose operations are not objects")
    if len(operations) > patches.MAX_OPERATIONS or is_too_deep(operations):
        limits = f"{patches.MAX_OPERATIONS:,} operations or {MAX_NESTING} levels of nesting"
        raise ExecutableFailed(f"{hook} wrote a patch that is past the limit of {limits}")
    return operations
