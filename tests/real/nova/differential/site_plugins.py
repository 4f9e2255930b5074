"""A filter and a weigher such as a site writes for Nova. Both schedulers load them."""

import zlib

try:
    from nova.scheduler.filters import BaseHostFilter
    from nova.scheduler.weights import BaseHostWeigher
except ImportError:  # in moorage's environment
    BaseHostFilter = BaseHostWeigher = object


def _number(*facts):
    """A number that changes with any of the facts, so that a wrong one changes the answer."""
    return zlib.crc32(repr(facts).encode())


class SiteFilter(BaseHostFilter):
    def host_passes(self, host, spec):
        names = sorted(aggregate.name for aggregate in host.aggregates)
        facts = host.uuid, host.cell_uuid, names, sorted(host.instances), spec.flavor.name
        more = spec.project_id, spec.is_bfv, spec.flavor.flavorid, spec.image.disk_format
        return _number(*facts, *more, spec.image.properties.get("hw_qemu_guest_agent")) % 8 > 0


class SiteOnceFilter(BaseHostFilter):
    run_filter_once_per_request = RUN_ON_REBUILD = True

    def host_passes(self, host, spec):
        return _number(host.nodename, host.num_instances, spec.instance_uuid) % 8 > 0


class SiteWeigher(BaseHostWeigher):
    def weight_multiplier(self, host):
        return 2.0

    def _weigh_object(self, host, spec):
        return _number(host.host, host.free_ram_mb, host.vcpus_used, len(host.instances)) % 100
