"""The RPC methods that show Nova's cloud, in place of those for moorage's own inventory."""

import itertools
from collections.abc import Iterable

from oslo_config import cfg

from moorage.messaging.methods import Method, Refused, methods_of, own_snapshot
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.openstack.nova.view import catalog, records
from moorage.openstack.nova.view.dry_runs import DryRuns
from moorage.openstack.nova.view.hosts import NovaHost, NovaHosts
from moorage.openstack.nova.view.servers import NovaServers
from moorage.placement.capacity import Flavors
from moorage.placement.instance import State
from moorage.placement.request import FilterProperties, Request, RequestSpec
from moorage.records import Count, Json, Label, Positive, plain
from moorage_rpc.exceptions import CloudUnreachable, HostNotFound, InstanceNotFound

# The methods that would change only moorage's own records, and what an operator should use.
_INSTEAD = {
    "update_inventory": "each nova-compute reports its own host",
    "update_hardware": "each nova-compute reports its own host",
    "update_host": "use `openstack compute service set`, or enable `[nova_moves]`",
    "delete_hosts": "use `openstack compute service delete`",
    "delete_aggregates": "use `openstack aggregate delete`",
    "delete_server_groups": "use `openstack server group delete`",
    "select_destinations": "use `openstack server create`, or `moorage explain` for a dry run",
    "release_instances": "use `openstack server delete`",
    "move_instance": "use `openstack server migrate` or `openstack server resize`",
    "confirm_move": "use `openstack server migration confirm`",
    "revert_move": "use `openstack server migration revert`",
}
_WITH_OWN_SERVERS = dict.fromkeys(
    ("apply_server", "plan_server", "apply_stack"), "set `[servers] backend = openstack`"
)


def methods(conf: cfg.ConfigOpts, scheduler: NovaScheduler) -> dict[str, Method]:
    instead = _INSTEAD | ({} if conf.servers.backend == "openstack" else _WITH_OWN_SERVERS)
    if not conf.nova_moves.enabled:
        instead |= dict.fromkeys(["drain_hosts", "rebalance_instances"], "enable `[nova_moves]`")
    cause = "The hosts and servers are Nova's, and this would not change them"
    refused = {name: Refused(name, f"{cause}; {advice}") for name, advice in instead.items()}
    advice = "The hosts are Nova's; check the file from `inventory export` with --inventory"
    refused["check_inventory"] = Refused("check_inventory", advice)
    return methods_of([ViewEndpoint(scheduler)]) | refused


class ViewEndpoint:
    """Each method replaces the daemon's own of that name. None needs moorage's database."""

    def __init__(self, scheduler: NovaScheduler) -> None:
        self._state, self._servers = scheduler.state, NovaServers(scheduler.state)
        self._hosts = NovaHosts(scheduler.caches, scheduler.policy.default_zone)
        self._dry_runs = DryRuns(scheduler, self._servers)

    @own_snapshot
    def list_hosts(
        self, limit: Positive | None = None, marker: tuple[str, str] | None = None
    ) -> list[Json]:
        self._refuse_if_unread()
        return self._described(itertools.islice(self._hosts.after(marker), limit))

    @own_snapshot
    def show_host(self, host: str) -> list[Json]:
        if nodes := self._hosts.named(host):
            return self._described(nodes)
        self._refuse_if_unread()
        raise HostNotFound(f"Nova has no host called {host}")

    @own_snapshot
    def list_aggregates(self) -> list[Json]:
        return sorted(self._state.api.aggregates().values(), key=lambda each: each["name"])

    @own_snapshot
    def list_server_groups(self) -> list[Json]:
        return catalog.server_groups(self._state.api, self._servers)

    @own_snapshot
    def show_flavor(self, name: Label) -> Json:
        return dict(plain(catalog.flavor(self._state.api, name)))

    @own_snapshot
    def list_instances(
        self,
        host: Label | None = None,
        project_id: Label | None = None,
        group: Label | None = None,
        state: State | None = None,
        limit: Positive | None = None,
        marker: Label | None = None,
    ) -> list[Json]:
        found = self._servers.find(
            host=host, project_id=project_id, group=group, state=state, limit=limit, marker=marker
        )
        return list(map(records.instance, found))

    @own_snapshot
    def show_instance(self, instance_uuid: Label) -> Json:
        if not (server := self._servers.get(instance_uuid)):
            raise InstanceNotFound(f"No host of Nova's has a server with the uuid {instance_uuid}")
        spec = self._servers.requests([server.uuid]).get(server.uuid)
        return records.instance(server) | {"request": spec and records.request(spec)}

    @own_snapshot
    def explain(
        self, request_spec: RequestSpec, filter_properties: FilterProperties | None = None
    ) -> Json:
        return self._dry_runs.explain(Request.of(request_spec, filter_properties))

    @own_snapshot
    def count_capacity(
        self, request_spec: RequestSpec, filter_properties: FilterProperties | None = None
    ) -> Json:
        return {"count": self._dry_runs.count(Request.of(request_spec, filter_properties))}

    @own_snapshot
    def report_capacity(self, flavors: Flavors, hosts_lost: Count = 0) -> list[Json]:
        return self._dry_runs.report(flavors, hosts_lost)

    def _described(self, hosts: Iterable[NovaHost]) -> list[Json]:
        return [host.details(uuids) for host, uuids in records.with_servers(hosts, self._servers)]

    def _refuse_if_unread(self) -> None:
        """Raises if a database has never been read, since hosts would be missing unnoticed."""
        cells = self._state.cells.values()
        problems = [c.problem for c in cells if c.read_at is None and not c.mapping.disabled]
        for problem in filter(None, problems if cells else [self._state.api_source.problem]):
            raise CloudUnreachable(problem)
