"""Reads the modules' folder, and works out which are enabled. Call it outside a transaction."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from moorage.modules import folders, hook_files, missing_inputs, ordering, unsupported, values
from moorage.modules.folders import GLOBAL, Module
from moorage.modules.hooks import Executor, Inputs
from moorage.modules.records import ModuleConfig
from moorage.modules.versions import satisfies
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError


@dataclasses.dataclass
class ModuleScan:
    """Each module's state: enabled, disabled, or in error and so neither run nor deleted."""

    modules: dict[str, Module] = dataclasses.field(default_factory=dict)
    enabled: list[str] = dataclasses.field(default_factory=list)  # each after those it requires
    disabled: dict[str, str] = dataclasses.field(default_factory=dict)  # with the reason
    errors: dict[str, str] = dataclasses.field(default_factory=dict)
    # Two subsets of `disabled`:
    disabled_by_flag: set[str] = dataclasses.field(default_factory=set)
    requirement_absent: set[str] = dataclasses.field(default_factory=set)

    @property
    def is_empty(self) -> bool:
        return all(module.is_empty for module in self.modules.values())


def read_with_shared_values(folder: Path) -> dict[str, Module]:
    """Reads the modules, and merges the shared `values.yaml` under each one's own."""
    modules, shared = folders.read_modules(folder), folders.read_values(folder)
    for name, module in modules.items():
        try:
            shared_values, texts, shared_flag = folders.section(shared or {}, name, folder)
        except MoorageError as error:
            modules[name] = dataclasses.replace(module, problem=str(error))
            continue
        modules[name] = dataclasses.replace(
            module,
            values=values.merged(shared_values, module.values),
            texts=values.merged(texts, module.texts),
            enabled=shared_flag if module.enabled is None else module.enabled,
            sources=module.sources.union(() if shared is None else [missing_inputs.SHARED_VALUES]),
        )
    return modules


def scan_modules(
    folder: Path, executor: Executor, configs: Mapping[str, ModuleConfig], global_document: Json
) -> ModuleScan:
    """Decides each module's state. `global_document` includes hooks' `...Enabled` keys."""
    scan, wanted = ModuleScan(read_with_shared_values(folder)), {}
    for name, module in scan.modules.items():
        configured = configs[name].enabled if name in configs else None
        # An unreadable values.yaml may override the shared flag, so that flag cannot be trusted.
        stated = None if module.problem else module.enabled
        flags = configured, global_document.get(f"{module.key}Enabled"), stated
        if next((flag for flag in flags if flag is not None), True):
            wanted[name] = module
        else:
            scan.disabled[name] = "by its settings"
            scan.disabled_by_flag.add(name)
    names, cycles = ordering.by_requirements(wanted)  # a disabled module breaks its cycle
    for module in (wanted[name] for name in names):
        if error := module.problem or cycles.get(module.name) or _inherited_error(scan, module):
            scan.errors[module.name] = error
        else:
            _decide(scan, module, executor, _inputs(scan, module, configs, global_document))
    _refuse_rivals(scan)
    return scan


def _refuse_rivals(scan: ModuleScan) -> None:
    """Puts the enabled modules that share an exclusive group in error, with their dependants."""
    groups = {name: scan.modules[name].exclusive_group for name in scan.enabled}
    for name, group in groups.items():
        rivals = [other for other in groups if group and groups[other] == group]
        clash = f"{', '.join(rivals)} share the exclusiveGroup {group}; disable all but one"
        if error := clash if len(rivals) > 1 else _inherited_error(scan, scan.modules[name]):
            scan.errors[name] = error
            scan.enabled.remove(name)


def _decide(scan: ModuleScan, module: Module, executor: Executor, inputs: Inputs) -> None:
    try:
        unmet = ordering.unmet(module, scan.modules, scan.enabled)
        if not unmet:  # the script must not judge values that lack their defaults
            module.schemas.refuse_unreadable()
        if reason := unmet or _ask_script(executor, module, inputs):
            scan.disabled[module.name] = reason
            if unmet and _lacks_requirement(scan, module):
                scan.requirement_absent.add(module.name)
        else:
            unsupported.refuse(module.folder)
            scan.enabled.append(module.name)
    except MoorageError as error:
        scan.errors[module.name] = str(error)


def _lacks_requirement(scan: ModuleScan, module: Module) -> bool:
    """Returns whether a required module, or the file with its version, is missing."""
    for name, (constraint, is_optional) in module.requires.items():
        if name in scan.enabled:
            version = scan.modules[name].version
            if not any(version) and not satisfies(version, constraint):
                return True
        elif not is_optional and (name not in scan.modules or name in scan.requirement_absent):
            return True
    return False


def _inherited_error(scan: ModuleScan, module: Module) -> str | None:
    for name, requirement in module.requires.items():
        # An unreadable module.yaml may state the name that is required.
        is_hidden = name not in scan.modules and any(m.problem for m in scan.modules.values())
        if not requirement.is_optional and (name in scan.errors or is_hidden):
            return f"{module.name} requires {name}, which cannot be loaded"
    return None


def _inputs(
    scan: ModuleScan, module: Module, configs: Mapping[str, ModuleConfig], global_document: Json
) -> Inputs:
    settings = {
        name: configs[name].settings if name in configs else {} for name in (GLOBAL, module.name)
    }
    global_values = global_document.get(GLOBAL, {}) | {"enabledModules": list(scan.enabled)}
    own = module.schemas.layered(module.values, settings[module.name])
    return Inputs(
        {GLOBAL: global_values, module.key: own},
        {GLOBAL: settings[GLOBAL], module.key: settings[module.name]},
    )


def _ask_script(executor: Executor, module: Module, inputs: Inputs) -> str | None:
    if not (script := hook_files.enabled_script(module.folder)):
        return None
    is_enabled, reason = executor.ask_enabled(script, inputs)
    return None if is_enabled else reason or "by its enabled script"
