"""Works out the modules' start order, and whether their requirements are met. No I/O."""

import graphlib
import itertools
from collections.abc import Collection, Iterable, Mapping

from moorage.modules.folders import Module
from moorage.modules.versions import satisfies
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest


def by_requirements(modules: Mapping[str, Module]) -> tuple[list[str], dict[str, str]]:
    """Sorts names so that requirements come first. Also returns each cycle member's error."""
    graph = {name: sorted(modules.keys() & modules[name].requires) for name in sorted(modules)}
    problems: dict[str, str] = {}
    while True:
        try:
            return list(graphlib.TopologicalSorter(graph).static_order()), problems
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            for name in cycle:
                problems[name] = f"Modules require each other: {' -> '.join(cycle)}"
                graph[name] = []


def unmet(module: Module, modules: Mapping[str, Module], enabled: Collection[str]) -> str | None:
    for name, (constraint, is_optional) in sorted(module.requires.items()):
        if name not in enabled:
            if not is_optional:
                return f"requires {name}, which is {'disabled' if name in modules else 'absent'}"
        elif not satisfies(modules[name].version, constraint):
            version = ".".join(map(str, modules[name].version))
            return f"requires {name} {constraint}, which is {version}"
    return None


def critical_groups(modules: Iterable[Module]) -> list[list[str]]:
    """Groups the critical modules by rising weight, but never before their requirements."""
    critical = {module.name: module for module in modules if module.critical}
    place: dict[str, tuple[int, int]] = {}
    for name in by_requirements(critical)[0]:
        required = [place[each] for each in critical[name].requires if each in place]
        place[name] = max([(critical[name].weight, 0), *((w, depth + 1) for w, depth in required)])
    names = sorted(place, key=lambda name: (place[name], name))
    return [list(group) for _, group in itertools.groupby(names, place.get)]


def plan(modules: Mapping[str, Module]) -> list[Json]:
    """Returns the start order with every module enabled, or raises for the first problem."""
    cycles = by_requirements(modules)[1]
    for problem in filter(None, [*(each.problem for each in modules.values()), *cycles.values()]):
        raise InvalidRequest(problem)
    functional = {name: module for name, module in modules.items() if not module.critical}
    names = [*itertools.chain(*critical_groups(modules.values())), *by_requirements(functional)[0]]
    return [
        {
            "name": name,
            "weight": modules[name].weight,
            "critical": modules[name].critical,
            "requires": sorted(modules[name].requires.keys() & modules.keys()),
            "missing": sorted(modules[name].requires.keys() - modules.keys()),
        }
        for name in names
    ]
