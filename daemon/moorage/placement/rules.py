"""The base classes of filters and weighers. A plug-in subclasses one of the two."""

import inspect
from types import ModuleType
from typing import Any, ClassVar

from oslo_config import cfg

from moorage.placement.cluster import Cluster, Numbers
from moorage.placement.hosts import Floats, Hosts, Mask
from moorage.placement.request import Request
from moorage_rpc.exceptions import InvalidConfiguration


class Rule:
    """A filter or weigher. It judges all hosts in one call, each by itself, and does no I/O."""

    #: The server group policy that this rule enforces, if any.
    enforces: ClassVar[str | None] = None
    #: False if an instance placed on one host can change the verdict on another.
    is_local: ClassVar[bool] = True
    #: Set by moorage for a rule that is not its own.
    is_plugin = False

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.name = type(self).__name__


class Filter(Rule):
    """Decides which hosts can take an instance."""

    #: Completes "cmp-07 ...", for a host that does not pass.
    reason = "does not pass"
    #: Whether the verdict for a request's first instance holds for the others.
    once_per_request = False
    #: False if placing more instances on a rejected host could make it pass.
    is_monotonic = True
    #: True for a filter that goes host by host, which then sees only the hosts that are left.
    is_slow = False
    #: Whether it also judges Nova's rebuilds, which keep the host and change only the image.
    runs_on_rebuild = False
    #: True if it only picks the hosts that the caller means. A refusal then describes no others.
    picks_hosts = False
    #: The scheduler hint that it reads, if any.
    hint_name: ClassVar[str | None] = None

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        """Returns a mask of the hosts that pass, or None if the filter does not apply."""
        raise NotImplementedError

    def constraints(self, cluster: Cluster, request: Request) -> list[str]:
        """Names the hints, extra specs or properties in the request that are meant for it."""
        return [name] if (name := self.hint_name) and request.hints.get(name) else []

    def when_not_enabled(self) -> "Filter":
        """Returns the filter to run for those constraints while `enabled_filters` is unset."""
        return self

    def may_pass_again(self, request: Request) -> bool:
        """Says whether a refused host could pass after getting more of these instances."""
        return not self.is_monotonic

    def shortfall(self, hosts: Hosts, request: Request) -> Floats | None:
        """Returns by how much each host misses, if that can be measured."""
        return None

    def explain(self, host: Hosts, request: Request) -> str:
        """Says why the one given host does not pass."""
        return self.reason


class Weigher(Rule):
    """Rates hosts. Its raw values are scaled to 0..1 over the candidates, then multiplied."""

    #: The name of the multiplier in [filter_scheduler] and in aggregates' metadata.
    multiplier_name: ClassVar[str | None] = None
    #: The field of `Hosts` that is the raw value. A weigher with one needs no `__call__`.
    column: ClassVar[str | None] = None
    #: True if, as configured, the weigher gives every host the same value.
    is_idle = False
    #: Fixed ends of the scale. Raw values beyond them are clipped.
    minval: float | None = None
    maxval: float | None = None

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        is_plain = self.column is not None and type(self).__call__ is Weigher.__call__
        #: Where the table has the raw values, if they can be read without calling the weigher.
        self.column_index = Numbers._fields.index(self.column) if is_plain else None
        self.default_multiplier = 1.0
        if name := self.multiplier_name:
            if name not in conf.filter_scheduler:  # a plug-in's own
                conf.register_opt(cfg.FloatOpt(name, default=1.0), "filter_scheduler")
            self.default_multiplier = conf.filter_scheduler[name]

    def __call__(self, hosts: Hosts, request: Request) -> Floats | None:
        """Returns raw values, higher being better, or None if all hosts are alike."""
        if self.column is None:
            raise NotImplementedError
        values: Floats = getattr(hosts, self.column)
        return values

    def multiplier(self, hosts: Hosts) -> float | Floats:
        if (name := self.multiplier_name) and name in hosts.cluster.metadata_keys:
            return hosts.overridden(name, self.default_multiplier)
        return self.default_multiplier


def rules_in(base: type[Rule], *modules: ModuleType) -> dict[str, Any]:
    """Finds, by name, every concrete subclass of `base` in the modules, in order of definition."""
    classes = (each for m in modules for each in vars(m).values() if inspect.isclass(each))
    found = (each for each in classes if base in each.__mro__[1:] and not inspect.isabstract(each))
    return {each.__name__: each for each in found if not each.__name__.startswith("_")}


def weighted_names(pairs: list[str], option: str) -> list[tuple[str, float]]:
    """Parses `NAME=NUMBER,...`. oslo.config's `Dict` would take `a,b=1` as one pair."""
    try:
        return [(name.strip(), float(number)) for name, number in (p.split("=") for p in pairs)]
    except ValueError:
        raise InvalidConfiguration(f"{option}: {','.join(pairs)} is not NAME=NUMBER,...") from None
