"""Reads a hook's bindings: the stages, schedules and watches that it prints for `--config`."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import force_setattr

from moorage import documents, scalars
from moorage.failover.fence import BEFORE_EVACUATION, BEFORE_FAILOVER
from moorage.modules import crontab
from moorage.records import Json, Name, Record, parse
from moorage_rpc.exceptions import InvalidRequest

MAIN = "main"
GLOBAL_STAGES = ("onStartup", "beforeAll", "afterAll", BEFORE_FAILOVER, BEFORE_EVACUATION)
MODULE_STAGES = ("onStartup", "beforeHelm", "afterHelm", "beforeDeleteHelm", "afterDeleteHelm")

WatchEvent = Literal["Added", "Modified", "Deleted"]
KINDS = ("Agent", "Host", "Router", "Server")


class Binding(Record, frozen=True, forbid_unknown_fields=True, rename="camel", kw_only=True):
    """The keys that a schedule and a watch have in common."""

    name: str = ""
    queue: Name = MAIN
    allow_failure: bool = False
    group: str | None = None
    include_snapshots_from: tuple[str, ...] = ()


class Schedule(Binding, frozen=True, kw_only=True):
    """Runs a hook at the times of a crontab."""

    crontab: Annotated[str, msgspec.Meta(max_length=1000)]

    def __post_init__(self) -> None:
        force_setattr(self, "name", self.name or "schedule")
        self.next_after(0.0)

    @property
    def label(self) -> str:
        """The key under which this binding's patches are stored."""
        return f"schedule {self.name} {self.crontab}"

    def next_after(self, moment: float) -> float:
        try:
            return crontab.next_after(self.crontab, moment)
        except ValueError as error:
            raise ValueError(f"crontab {self.crontab!r}: {error}") from None


class NameSelector(Record, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """Limits a watch to the records with these names."""

    match_names: tuple[str, ...]


class Watch(Binding, frozen=True, kw_only=True):
    """Runs a hook when a record of one kind changes."""

    kind: str
    api_version: str | None = None  # moorage's records have one version
    name_selector: NameSelector | None = None
    jq_filter: str | None = None
    keep_full_objects_in_memory: bool = True
    execute_hook_on_event: tuple[WatchEvent, ...] = ("Added", "Modified", "Deleted")
    execute_hook_on_synchronization: bool = True
    wait_for_synchronization: bool = True

    def __post_init__(self) -> None:
        kind = self.kind.capitalize().removesuffix("s")
        if kind not in KINDS:
            raise ValueError(f"kind {self.kind} is not one of {', '.join(KINDS)}")
        force_setattr(self, "kind", kind)
        force_setattr(self, "name", self.name or "kubernetes")
        if not self.wait_for_synchronization and self.queue == MAIN:
            raise ValueError("waitForSynchronization can be false only with a named queue")

    @property
    def label(self) -> str:
        """The key under which this binding's patches are stored."""
        return f"watch {self.name} {self.kind}"

    def selects(self, name: str) -> bool:
        return self.name_selector is None or name in self.name_selector.match_names


class _Declared(Record, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """A hook's `--config` output, without its stages."""

    config_version: Literal["v1"]
    schedule: tuple[Schedule, ...] = ()
    kubernetes: tuple[Watch, ...] = ()
    resources: tuple[Watch, ...] = ()


class Bindings(Record, frozen=True):
    """Everything that makes one hook run."""

    stages: dict[str, float]  # the order at each stage of the life cycle
    schedules: tuple[Schedule, ...]
    watches: tuple[Watch, ...]

    def labels(self) -> set[str]:
        return {*self.stages, *(s.label for s in self.schedules), *(w.label for w in self.watches)}

    def labels_after_start_up(self) -> set[str]:
        """Returns the labels of the bindings whose first run may come after start-up."""
        return {schedule.label for schedule in self.schedules} | {
            watch.label
            for watch in self.watches
            if (watch.execute_hook_on_event and not watch.execute_hook_on_synchronization)
            or (watch.execute_hook_on_synchronization and not watch.wait_for_synchronization)
        }

    def snapshots_for(self, binding: Binding) -> list[Watch]:
        return [
            watch
            for watch in self.watches
            if watch.name in binding.include_snapshots_from
            or (binding.group and watch.group == binding.group)
        ]


def read_bindings(text: str, stages: tuple[str, ...], hook: object) -> Bindings:
    """Parses a hook's `--config` output, and refuses by name any unsupported key."""
    place = f"{hook} --config"
    try:
        data: Any = msgspec.json.decode(text)  # JSON may be indented with tabs, and YAML may not
    except (msgspec.DecodeError, RecursionError):
        data = documents.load_typed(text, place)
    config: Json = parse(scalars.conform(data, _Declared), dict[str, object], place)
    orders = {s: parse(config.pop(s), float, f"{place}: {s}") for s in stages if s in config}
    declared = parse(config, _Declared, place)
    watches = declared.kubernetes + declared.resources
    names = [watch.name for watch in watches]
    for binding in (*declared.schedule, *watches):
        for name in binding.include_snapshots_from:
            if names.count(name) != 1:
                problem = f"exactly one watch must be called {name}"
                raise InvalidRequest(f"{place}: includeSnapshotsFrom: {problem}")
    return Bindings(orders, declared.schedule, watches)
