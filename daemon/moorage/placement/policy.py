"""Loads the driver, filters and weighers that the configuration names."""

from collections.abc import Iterable, Sequence
from typing import Any

from oslo_config import cfg

from moorage.conf.explicit import is_set
from moorage.conf.plugins import Plugins, is_built_in
from moorage.placement import filters, weighers
from moorage.placement.drivers import Driver
from moorage.placement.filters.demands import ResourceClassFilter, TraitFilter
from moorage.placement.nova_style import NovaFilter, NovaWeigher
from moorage.placement.rules import Filter, Weigher, rules_in
from moorage_rpc.exceptions import InvalidConfiguration, InvalidRequest

BUILT_IN_WEIGHERS = rules_in(Weigher, weighers)

_FILTERS = "[filter_scheduler] enabled_filters"
_WEIGHERS = "[filter_scheduler] weight_classes"


class Policy:
    """The configured driver, filters and weighers. An unknown name is a configuration error."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        options = conf.filter_scheduler
        self.max_attempts: int = conf.scheduler.max_attempts
        self.default_zone: str = conf.default_availability_zone

        drivers = Plugins("moorage.scheduler_drivers")
        self.driver_name, driver = drivers.find(conf.scheduler.driver, "[scheduler] driver")
        self.driver: Driver = driver(conf)

        self._known = Plugins("moorage.filters", filters.BUILT_IN)
        self._made: dict[str, Filter] = {}
        for path in options.available_filters:
            if not path.endswith(".all_filters"):
                name, found = self._known.find(path, "[filter_scheduler] available_filters")
                self._known.classes[name] = found
        self.enabled = self._filters(options.enabled_filters, _FILTERS)
        self.implied = self._filters(options.implied_filters, "[filter_scheduler] implied_filters")
        self.filters = self._with_implied(self.enabled)
        self.has_own_list = is_set(conf, "enabled_filters", "filter_scheduler")
        self.trait_filter, self.class_filter = TraitFilter(conf), ResourceClassFilter(conf)
        # The built-in filters whose constraints a request can state.
        self.on_demand = [
            kind(conf).when_not_enabled()
            for kind in filters.BUILT_IN.values()
            if kind.hint_name or kind.constraints is not Filter.constraints
        ]
        self.weigh_with(self._weighers(options.weight_classes))

    def weigh_with(self, chosen: list[Weigher]) -> None:
        """Replaces the weighers, from any thread. Running requests keep the old ones."""
        self.weighers = chosen
        self.active_weighers = [w for w in chosen if self.driver.weighs and not w.is_idle]

    def plugins(self, filters: Iterable[Filter]) -> list[str]:
        """The names of the plug-ins that a request with these filters would run."""
        names = [each.name for each in (*filters, *self.active_weighers) if each.is_plugin]
        return names if is_built_in(type(self.driver)) else [*names, self.driver_name]

    def own_filters(self, names: Sequence[str]) -> list[Filter]:
        """Returns the filters that a request names. A request cannot have a class imported."""
        if unknown := [name for name in names if name not in self._known.classes]:
            raise InvalidRequest(f"filter_class_names: {', '.join(unknown)} is unknown")
        return self._with_implied(self._filters(names, _FILTERS))

    def named(self, names: Iterable[str]) -> list[Filter]:
        """Returns exactly these filters, without the implied ones."""
        return self._filters(names, _FILTERS)

    def _with_implied(self, chosen: list[Filter]) -> list[Filter]:
        covered = {each.name.removeprefix("Aggregate") for each in chosen}
        covered |= {each.name for each in chosen}
        return [*chosen, *(each for each in self.implied if each.name not in covered)]

    def _filters(self, names: Iterable[str], option: str) -> list[Filter]:
        found = dict(self._known.find(name, option) for name in names if name)
        for name, kind in found.items():
            if name not in self._made:
                self._known.classes[name] = kind
                self._made[name] = self._make(name, kind, option, Filter, "host_passes", NovaFilter)
        return [self._made[name] for name in found]

    def _weighers(self, names: Iterable[str]) -> list[Weigher]:
        known = Plugins("moorage.weighers", BUILT_IN_WEIGHERS)
        found: dict[str, Any] = {}
        for name in names:
            if name.rpartition(".")[2] in ("all_weighers", "all"):
                found |= BUILT_IN_WEIGHERS
            elif name:
                found |= [known.find(name, _WEIGHERS)]
        return [
            self._make(name, kind, _WEIGHERS, Weigher, "_weigh_object", NovaWeigher)
            for name, kind in found.items()
        ]

    def _make(
        self, name: str, kind: Any, option: str, base: type, nova_method: str, adapter: type
    ) -> Any:
        if base in getattr(kind, "__mro__", ()):
            rule = kind(self._conf)
        elif hasattr(kind, nova_method):
            rule = adapter(self._conf, kind())
        else:
            raise InvalidConfiguration(
                f"{option}: {name} is no {base.__name__} of moorage's and has no {nova_method}"
            )
        rule.name, rule.is_plugin = name, not is_built_in(kind)
        return rule
