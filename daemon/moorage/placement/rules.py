"""What a filter and a weigher are. A plug-in subclasses one of the two."""

from typing import ClassVar

from oslo_config import cfg

from moorage.placement.cluster import Numbers
from moorage.placement.hosts import Floats, Hosts, Mask
from moorage.placement.request import Request
from moorage_rpc.exceptions import InvalidConfiguration


class Rule:
    """Judges all hosts at once, each on its own merits, and does no I/O."""

    #: The server group policy that this rule enforces, if any.
    enforces: ClassVar[str | None] = None
    #: False if an instance placed on one host can change the verdict on another.
    is_local: ClassVar[bool] = True

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.name = type(self).__name__


class Filter(Rule):
    #: Completes "cmp-07 ...", for a host that does not pass.
    reason = "does not pass"
    #: Whether the verdict for a request's first instance holds for the others.
    once_per_request = False
    #: False if a host that is refused could pass again by getting more instances.
    is_monotonic = True
    #: True for a filter that goes host by host, and so should see only those that are left.
    is_slow = False
    #: Whether it also judges Nova's rebuilds, which keep the host and change only the image.
    runs_on_rebuild = False

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        """Which hosts pass, or None if the filter has nothing to say about this request."""
        raise NotImplementedError

    def may_pass_again(self, request: Request) -> bool:
        """Whether a host that it refuses could pass by getting more instances of this request."""
        return not self.is_monotonic

    def shortfall(self, hosts: Hosts, request: Request) -> Floats | None:
        """By how much each host misses, if that can be measured."""
        return None

    def explain(self, host: Hosts, request: Request) -> str:
        """Why the one given host does not pass."""
        return self.reason


class Weigher(Rule):
    """Its raw values are scaled to 0..1 over the candidates, then multiplied."""

    #: The name of the multiplier in [filter_scheduler] and in aggregates' metadata.
    multiplier_name: ClassVar[str | None] = None
    #: The field of `Hosts` that is the raw value. A weigher with one needs no `__call__`.
    column: ClassVar[str | None] = None
    #: True if, as it is configured, it can never tell two hosts apart.
    is_idle = False
    #: Fixed ends of the scale. Raw values beyond them are held to them.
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
        """Raw values, higher being better, or None if all hosts are alike for this request."""
        if self.column is None:
            raise NotImplementedError
        values: Floats = getattr(hosts, self.column)
        return values

    def multiplier(self, hosts: Hosts) -> float | Floats:
        if (name := self.multiplier_name) and name in hosts.cluster.metadata_keys:
            return hosts.overridden(name, self.default_multiplier)
        return self.default_multiplier


def weighted_names(pairs: list[str], option: str) -> list[tuple[str, float]]:
    """Reads an option of the form `NAME=NUMBER,...`."""
    try:
        return [(name.strip(), float(number)) for name, number in (p.split("=") for p in pairs)]
    except ValueError:
        raise InvalidConfiguration(f"{option}: {','.join(pairs)} is not NAME=NUMBER,...") from None
