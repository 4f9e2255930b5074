"""Filters for whether a host can be used at all."""

import numpy as np
from oslo_config import cfg

from moorage.placement.hosts import Hosts, Mask
from moorage.placement.request import Request
from moorage.placement.rules import Filter, weighted_names
from moorage.records import joined


class AllHostsFilter(Filter):
    """Passes every host."""

    def __call__(self, hosts: Hosts, request: Request) -> None:
        return None


class ComputeFilter(Filter):
    """Passes hosts that are up and enabled."""

    once_per_request = True

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.up

    def explain(self, host: Hosts, request: Request) -> str:
        return host.cluster.why_closed(host.record(0)) or self.reason


class RetryFilter(Filter):
    """Passes hosts on which the build has not been tried yet."""

    reason = "has been tried already"
    once_per_request = True

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        if not (retry := request.properties.retry):
            return None
        return ~hosts.with_ids(joined(*pair) for pair in retry.hosts)


class MetricsFilter(Filter):
    """Passes hosts that report every metric in `[metrics] weight_setting`."""

    once_per_request = True

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        setting = weighted_names(conf.metrics.weight_setting, "[metrics] weight_setting")
        self._names = [name for name, _ in setting]

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        if not self._names:
            return None
        absent: Mask = np.isnan(sum(hosts.metric(name) for name in self._names))
        return ~absent

    def explain(self, host: Hosts, request: Request) -> str:
        absent = [name for name in self._names if name not in host.record(0).metrics]
        return f"does not report {', '.join(absent)}"
