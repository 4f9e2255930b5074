"""Reads the modules' folder, and works out which modules are enabled. Slow work."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from moorage.modules import folders, ordering, values
from moorage.modules.folders import GLOBAL, Module
from moorage.modules.hooks import Inputs, Shell, is_executable
from moorage.modules.records import ModuleConfig
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError


@dataclasses.dataclass
class Survey:
    """A module is enabled, disabled or in doubt. In doubt, it neither runs nor is deleted."""

    modules: dict[str, Module] = dataclasses.field(default_factory=dict)
    enabled: list[str] = dataclasses.field(default_factory=list)  # each after those it requires
    disabled: dict[str, str] = dataclasses.field(default_factory=dict)  # with the reason
    doubts: dict[str, str] = dataclasses.field(default_factory=dict)


def take_survey(
    folder: Path, shell: Shell, configs: Mapping[str, ModuleConfig], global_document: Json
) -> Survey:
    """`global_document` has the global values, and the `...Enabled` keys that hooks have set."""
    survey, shared = Survey(folders.read_modules(folder)), folders.read_values(folder)
    wanted = {}
    for name, module in survey.modules.items():
        try:
            shared_values, shared_flag = folders.section(shared, name, folder)
        except MoorageError as error:
            shared_values, shared_flag = {}, None
            module = dataclasses.replace(module, problem=str(error))
        own = values.merged(shared_values, module.values)
        survey.modules[name] = dataclasses.replace(module, values=own)
        configured = configs[name].enabled if name in configs else None
        flags = configured, global_document.get(f"{module.key}Enabled"), module.enabled, shared_flag
        if next((flag for flag in flags if flag is not None), True):
            wanted[name] = survey.modules[name]
        else:
            survey.disabled[name] = "by its settings"
    names, cycles = ordering.by_requirements(wanted)  # so disabling a member opens a cycle
    for module in (wanted[name] for name in names):
        if doubt := module.problem or cycles.get(module.name) or _inherited_doubt(survey, module):
            survey.doubts[module.name] = doubt
        else:
            _admit(survey, module, shell, _inputs(survey, module, configs, global_document))
    return survey


def _admit(survey: Survey, module: Module, shell: Shell, inputs: Inputs) -> None:
    try:
        unmet = ordering.unmet(module, survey.modules, survey.enabled)
        if reason := unmet or _veto(shell, module, inputs):
            survey.disabled[module.name] = reason
        else:
            survey.enabled.append(module.name)
    except MoorageError as error:
        survey.doubts[module.name] = str(error)


def _inherited_doubt(survey: Survey, module: Module) -> str | None:
    for name, requirement in module.requires.items():
        # An unreadable module.yaml may be hiding the name that is sought.
        is_hidden = name not in survey.modules and any(m.problem for m in survey.modules.values())
        if not requirement.is_optional and (name in survey.doubts or is_hidden):
            return f"{module.name} requires {name}, which cannot be loaded"
    return None


def _inputs(
    survey: Survey, module: Module, configs: Mapping[str, ModuleConfig], global_document: Json
) -> Inputs:
    settings = {
        name: configs[name].settings if name in configs else {} for name in (GLOBAL, module.name)
    }
    global_values = global_document.get(GLOBAL, {}) | {"enabledModules": list(survey.enabled)}
    return Inputs(
        {GLOBAL: global_values, module.key: values.merged(module.values, settings[module.name])},
        {GLOBAL: settings[GLOBAL], module.key: settings[module.name]},
    )


def _veto(shell: Shell, module: Module, inputs: Inputs) -> str | None:
    if not is_executable(script := module.folder / "enabled"):
        return None
    is_enabled, reason = shell.ask_enabled(script, inputs)
    return None if is_enabled else reason or "by its enabled script"
