"""Filters that read the metadata of a host's aggregates."""

import copy

from oslo_config import cfg

from moorage.placement.cluster import Cluster
from moorage.placement.facts import Metadata, listed
from moorage.placement.filters.operators import matches
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.request import Request
from moorage.placement.rules import Filter

Pairs = tuple[tuple[str, str], ...]

_SCOPE = "aggregate_instance_extra_specs:"


def zones(metadata: Metadata, default_zone: str) -> set[str]:
    return listed(metadata, "availability_zone") or {default_zone}


class AvailabilityZoneFilter(Filter):
    """Passes hosts in the requested zone."""

    once_per_request = True

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._default_zone: str = conf.default_availability_zone

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        zone = request.owner.availability_zone
        return hosts.metadata.test(_in_zone, zone, self._default_zone) if zone else None

    def constraints(self, cluster: Cluster, request: Request) -> list[str]:
        return ["availability_zone"] if request.owner.availability_zone else []

    def explain(self, host: Hosts, request: Request) -> str:
        own = zones(host.cluster.metadata(host.record(0)), self._default_zone)
        return f"is in zone {', '.join(sorted(own))}, not {request.owner.availability_zone}"


def _in_zone(metadata: Metadata, zone: str, default_zone: str) -> bool:
    return zone in zones(metadata, default_zone)


class AggregateInstanceExtraSpecsFilter(Filter):
    """Passes hosts whose aggregates meet the flavor's extra specs."""

    reason = "is in no aggregate that meets the flavor's extra specs"
    once_per_request = True
    _reads_every_bare_key = True  # as in Nova, although such a key may be meant for another filter

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        specs = request.flavor.extra_specs
        keys = self.constraints(hosts.cluster, request)
        if self._reads_every_bare_key:
            keys = [key for key in specs if key.startswith(_SCOPE) or ":" not in key]
        wanted = tuple((key.removeprefix(_SCOPE), str(specs[key])) for key in keys)
        return hosts.metadata.test(_meets_specs, wanted) if wanted else None

    def constraints(self, cluster: Cluster, request: Request) -> list[str]:
        return [
            key
            for key in request.flavor.extra_specs
            if key.startswith(_SCOPE) or (":" not in key and key in cluster.metadata_keys)
        ]

    def when_not_enabled(self) -> Filter:
        variant = copy.copy(self)
        variant._reads_every_bare_key = False
        return variant


def _meets_specs(metadata: Metadata, wanted: Pairs) -> bool:
    return all(
        any(matches(value, requirement) for value in listed(metadata, key))
        for key, requirement in wanted
    )


class AggregateImagePropertiesIsolation(Filter):
    """Passes hosts whose aggregates do not rule out the image's properties."""

    reason = "is kept for images with other properties"
    once_per_request = runs_on_rebuild = True

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        options = conf.filter_scheduler
        namespace = options.aggregate_image_properties_isolation_namespace
        separator = options.aggregate_image_properties_isolation_separator
        self._prefix: str = namespace + separator if namespace else ""

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        stated = tuple(
            (key, value)
            for key, value in request.image.properties.items()
            if value and key.startswith(self._prefix) and key in hosts.cluster.metadata_keys
            if key not in request.false_properties
        )
        return hosts.metadata.test(_admits, stated) if stated else None


def _admits(metadata: Metadata, stated: tuple[tuple[str, str | None], ...]) -> bool:
    """Says whether the aggregates allow each value. A key that they lack allows any."""
    return all(value in (listed(metadata, key) or [value]) for key, value in stated)


class AggregateTypeAffinityFilter(Filter):
    """Passes hosts whose aggregates list the flavor in `instance_type`, or list none."""

    reason = "is kept for other flavors"
    once_per_request = True

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.metadata.test(_admits, (("instance_type", request.flavor.name),))


class AggregateMultiTenancyIsolation(Filter):
    """Passes hosts whose aggregates list the project in `filter_tenant_id`, or list none."""

    reason = "is kept for other projects"
    once_per_request = True

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        if request.has_one_tenant_key:
            return hosts.metadata.test(_admits, (("filter_tenant_id", request.owner.project_id),))
        return hosts.metadata.test(_admits_project, request.owner.project_id)


def _admits_project(metadata: Metadata, project_id: str | None) -> bool:
    keys = {key for key, _ in metadata if key.startswith("filter_tenant_id")}
    return not keys or any(project_id in listed(metadata, key) for key in keys)
