"""A typed client for every RPC method. `docs/extending/rpc.md` describes the records and errors."""

import concurrent.futures
import json
import operator
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, cast

import oslo_messaging

from moorage_rpc import results, targets
from moorage_rpc.config import new_config, read_config
from moorage_rpc.exceptions import DaemonUnreachable
from moorage_rpc.transport import get_rpc_transport

Json = dict[str, Any]
Fields = Mapping[str, Any]
Names = Sequence[str]
_Records = dict[str, list[Fields]]  # by the name of the argument that takes them

TARGET = oslo_messaging.Target(targets.EXCHANGE, targets.TOPIC, version=targets.VERSION)

# Far below the limit on a message, so that a large inventory does not delay other callers.
_PART_BYTES = 2**20
_PAGE_SIZE = 5000

# oslo.messaging 14.0 has only the class, and later releases warn when it is called.
_new_client = getattr(oslo_messaging, "get_rpc_client", oslo_messaging.RPCClient)


class Client:
    """Calls moorage over an oslo.messaging transport. Threads may share one."""

    def __init__(
        self, transport: Any, timeout: float | None = None, context: Fields | None = None
    ) -> None:
        self._transport = transport
        self._client = _new_client(transport, TARGET, timeout=timeout)
        self._context = dict(context or {})

    @classmethod
    def from_config(cls, *files: object, timeout: float | None = None) -> Self:
        """Creates a client from the daemon's configuration files."""
        conf = read_config(new_config(), [f"--config-file={file}" for file in files])
        return cls(get_rpc_transport(conf), timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.cleanup()

    def call(self, method: str, /, **arguments: Any) -> Any:
        return self._client.call(self._context, method, **arguments)

    def cast(self, method: str, /, **arguments: Any) -> None:
        # With a stock transport too, a cast that no queue takes must raise.
        options = oslo_messaging.TransportOptions(at_least_once=True)
        self._client.prepare(transport_options=options).cast(self._context, method, **arguments)

    def _paged(self, method: str, *key: str, **arguments: Any) -> list[Any]:
        """Fetches all pages of a list. `key` names the fields by which the method sorts."""
        arguments["limit"] = _PAGE_SIZE
        records = page = list(self.call(method, **arguments))
        while len(page) == _PAGE_SIZE:
            arguments["marker"] = operator.itemgetter(*key)(page[-1])
            page = self.call(method, **arguments)
            records += page
        return records

    def ping(self, timeout: float = 3.0) -> str:
        """Returns the id of a ready daemon, or raises `DaemonUnreachable` within the timeout."""
        answer: concurrent.futures.Future[str] = concurrent.futures.Future()

        def ask() -> None:
            try:
                client = self._client.prepare(timeout=timeout, retry=1)
                answer.set_result(client.call(self._context, "ping"))
            except Exception as error:
                answer.set_exception(error)

        # oslo.messaging's own timeout does not cover connecting to the broker.
        threading.Thread(target=ask, daemon=True).start()
        try:
            return answer.result(timeout)
        except (TimeoutError, oslo_messaging.MessagingTimeout):
            raise DaemonUnreachable(f"No daemon answered within {timeout:g} s") from None
        except (OSError, oslo_messaging.MessagingException) as error:
            raise DaemonUnreachable(f"No daemon is reachable. {error}") from None

    def list_daemons(self) -> list[Json]:
        return list(self.call("list_daemons"))

    def show_status(self) -> Json:
        return dict(self.call("show_status"))

    def audit(self) -> list[Json]:
        return list(self.call("audit"))

    # Agents

    def report_state(self, agent_state: Fields) -> str:
        return str(self.call("report_state", agent_state=agent_state))

    def list_agents(
        self, active: bool | None = None, filters: Mapping[str, Names] | None = None
    ) -> list[Json]:
        return list(self.call("list_agents", active=active, filters=filters))

    def update_agent(self, agent_id: str, admin_state_up: bool) -> Json:
        return dict(self.call("update_agent", agent_id=agent_id, admin_state_up=admin_state_up))

    # Hosts, aggregates and server groups

    def update_inventory(
        self,
        hosts: Sequence[Fields] = (),
        aggregates: Sequence[Fields] = (),
        server_groups: Sequence[Fields] = (),
        instances: Sequence[Fields] = (),
    ) -> None:
        """Adds or replaces records. An inventory over 1 MiB goes in several transactions."""
        # Hosts go last, and with their instances, so that none is ever offered without its zone,
        # its limits or its use. Zones go together, so that a host can move between two.
        zones = [each for each in aggregates if _is_zone(each)]
        for part in _parts(
            *({"aggregates": [each]} for each in aggregates if not _is_zone(each)),
            {"aggregates": zones} if zones else {},
            *({"server_groups": [each]} for each in server_groups),
            *_by_host(hosts=hosts, instances=instances),
        ):
            self.call("update_inventory", **part)

    def check_inventory(self) -> list[str]:
        """Describes records that contradict each other, and names that match nothing."""
        return list(self.call("check_inventory"))

    def update_hardware(self, hosts: Sequence[Fields]) -> None:
        """Adds hosts, or changes the fields given. Over 1 MiB goes in several transactions."""
        for part in _parts(*_by_host(hosts=hosts)):
            self.call("update_hardware", hosts=part.get("hosts", []))

    def update_host(self, host: str, disabled: bool, reason: str | None = None) -> None:
        self.call("update_host", host=host, disabled=disabled, reason=reason)

    def list_hosts(self) -> list[results.Host]:
        return self._paged("list_hosts", "host", "hypervisor_hostname")

    def show_host(self, host: str) -> list[results.HostDetails]:
        """Returns a record for each node of the host."""
        return list(self.call("show_host", host=host))

    def delete_hosts(self, hosts: Names) -> None:
        self.call("delete_hosts", hosts=hosts)

    def list_aggregates(self) -> list[results.Aggregate]:
        return list(self.call("list_aggregates"))

    def delete_aggregates(self, names: Names) -> None:
        self.call("delete_aggregates", names=names)

    def list_server_groups(self) -> list[results.ServerGroup]:
        return list(self.call("list_server_groups"))

    def delete_server_groups(self, uuids: Names) -> None:
        self.call("delete_server_groups", uuids=uuids)

    # Placement

    def select_destinations(
        self, request_spec: Fields, filter_properties: Fields | None = None
    ) -> list[results.Destination]:
        return list(self._ask("select_destinations", request_spec, filter_properties))

    def explain(
        self, request_spec: Fields, filter_properties: Fields | None = None
    ) -> results.Explanation:
        return cast(results.Explanation, self._ask("explain", request_spec, filter_properties))

    def count_capacity(
        self, request_spec: Fields, filter_properties: Fields | None = None
    ) -> results.Count:
        return cast(results.Count, self._ask("count_capacity", request_spec, filter_properties))

    def _ask(self, method: str, spec: Fields, properties: Fields | None) -> Any:
        return self.call(method, request_spec=spec, filter_properties=properties or {})

    def report_capacity(
        self, flavors: Sequence[Fields], hosts_lost: int = 0
    ) -> list[results.Capacity]:
        return list(self.call("report_capacity", flavors=flavors, hosts_lost=hosts_lost))

    def show_flavor(self, name: str) -> Json:
        return dict(self.call("show_flavor", name=name))

    def list_decisions(self, instance_uuid: str) -> list[results.Decision]:
        return list(self.call("list_decisions", instance_uuid=instance_uuid))

    def find_decisions(
        self,
        instance_uuids: list[str] | None = None,
        request_id: str | None = None,
        only_refusals: bool = False,
        since: float = 0,
        limit: int = 1000,
    ) -> list[results.Decision]:
        which = {"instance_uuids": instance_uuids, "request_id": request_id, "since": since}
        return list(self.call("find_decisions", **which, only_refusals=only_refusals, limit=limit))

    def report_shadow(self, since: float = 0) -> Json:
        return dict(self.call("report_shadow", since=since))

    # Instances and their moves

    def list_instances(
        self,
        host: str | None = None,
        project_id: str | None = None,
        group: str | None = None,
        state: results.InstanceState | None = None,
        limit: int | None = None,
        marker: str | None = None,
    ) -> list[results.Instance]:
        """Lists instances by uuid, after `marker`. With no `limit`, it fetches every page."""
        wanted = {"host": host, "project_id": project_id, "group": group, "state": state}
        if limit is None:
            return self._paged("list_instances", "uuid", **wanted, marker=marker)
        return list(self.call("list_instances", **wanted, limit=limit, marker=marker))

    def show_instance(self, instance_uuid: str) -> results.InstanceDetails:
        instance = self.call("show_instance", instance_uuid=instance_uuid)
        return cast(results.InstanceDetails, instance)

    def release_instances(self, instance_uuids: Names) -> None:
        self.call("release_instances", instance_uuids=instance_uuids)

    def move_instance(
        self, instance_uuid: str, host: str | None = None, flavor: Fields | None = None
    ) -> results.Move:
        """Begins a move or, given the fields of `flavor` that change, a resize."""
        move = self.call("move_instance", instance_uuid=instance_uuid, host=host, flavor=flavor)
        return cast(results.Move, move)

    def confirm_move(self, instance_uuid: str, move_id: str | None = None) -> None:
        self.call("confirm_move", instance_uuid=instance_uuid, move_id=move_id)

    def revert_move(self, instance_uuid: str, move_id: str | None = None) -> None:
        self.call("revert_move", instance_uuid=instance_uuid, move_id=move_id)

    # Plans

    def drain_hosts(
        self, hosts: Names, max_moves: int | None = None, dry_run: bool = False
    ) -> results.Proposal:
        plan = self.call("drain_hosts", hosts=hosts, max_moves=max_moves, dry_run=dry_run)
        return cast(results.Proposal, plan)

    def rebalance_instances(
        self, goal: str, max_moves: int, flavor: Fields | None = None, dry_run: bool = False
    ) -> results.Proposal:
        arguments = {"goal": goal, "max_moves": max_moves, "flavor": flavor, "dry_run": dry_run}
        return cast(results.Proposal, self.call("rebalance_instances", **arguments))

    def list_plans(self) -> list[results.Plan]:
        return list(self.call("list_plans"))

    def show_plan(self, plan_id: str) -> results.PlanDetails:
        return cast(results.PlanDetails, self.call("show_plan", plan_id=plan_id))

    def cancel_plan(self, plan_id: str) -> None:
        self.call("cancel_plan", plan_id=plan_id)

    # Routers

    def create_routers(self, routers: Sequence[Fields]) -> list[Json]:
        return list(self.call("create_routers", routers=routers))

    def list_routers(self) -> list[Json]:
        return self._paged("list_routers", "id")

    def update_router(self, router_id: str, router: Fields) -> Json:
        return dict(self.call("update_router", router_id=router_id, router=router))

    def delete_router(self, router_id: str) -> None:
        self.call("delete_router", router_id=router_id)

    def router_added_to_agent(self, router_id: str, host: str) -> None:
        self.call("router_added_to_agent", router_id=router_id, host=host)

    def router_removed_from_agent(self, router_id: str, host: str) -> None:
        self.call("router_removed_from_agent", router_id=router_id, host=host)

    def auto_schedule_routers(
        self, host: str, router_ids: Names | None = None, limit: int | None = None
    ) -> list[str]:
        more = {"limit": limit} if limit else {}
        return list(self.call("auto_schedule_routers", host=host, router_ids=router_ids, **more))

    def sync_routers(self, host: str, router_ids: Names | None = None) -> list[Json]:
        return list(self.call("sync_routers", host=host, router_ids=router_ids))

    def fetch_routers(
        self,
        host: str,
        router_ids: Names | None = None,
        origin: Fields | None = None,
        held_ids: Names = (),
    ) -> Json:
        known = {"origin": origin, "held_ids": held_ids}
        return dict(self.call("fetch_routers", host=host, router_ids=router_ids, **known))

    def list_l3_agents_hosting_router(self, router_id: str) -> Json:
        return dict(self.call("list_l3_agents_hosting_router", router_id=router_id))

    def list_routers_on_l3_agent(self, agent_id: str) -> Json:
        return dict(self.call("list_routers_on_l3_agent", agent_id=agent_id))

    def list_router_ids_on_host(
        self,
        host: str,
        router_ids: Names | None = None,
        with_distributed: bool = False,
        marker: str | None = None,
        limit: int | None = None,
    ) -> list[str]:
        given = {"with_distributed": with_distributed, "marker": marker, "limit": limit}
        more = {name: value for name, value in given.items() if value}
        return list(self.call("list_router_ids_on_host", host=host, router_ids=router_ids, **more))

    def add_router_to_l3_agent(self, agent_id: str, router_id: str) -> None:
        self.call("add_router_to_l3_agent", agent_id=agent_id, router_id=router_id)

    def remove_router_from_l3_agent(self, agent_id: str, router_id: str) -> None:
        self.call("remove_router_from_l3_agent", agent_id=agent_id, router_id=router_id)

    def schedule_router(self, router_id: str, candidates: Names | None = None) -> list[str]:
        return list(self.call("schedule_router", router_id=router_id, candidates=candidates))

    def reschedule_router(self, router_id: str, candidates: Names | None = None) -> list[str]:
        return list(self.call("reschedule_router", router_id=router_id, candidates=candidates))

    def update_ha_routers_states(self, host: str, states: Mapping[str, str]) -> None:
        self.call("update_ha_routers_states", host=host, states=states)

    def get_hosts_to_notify(self, router_id: str) -> list[str]:
        return list(self.call("get_hosts_to_notify", router_id=router_id))

    def explain_router(self, router_id: str) -> Json:
        return dict(self.call("explain_router", router_id=router_id))

    # Failover and maintenance

    def delete_agent(self, agent_id: str) -> None:
        self.call("delete_agent", agent_id=agent_id)

    def accept_database(self, hosts: Names | None = None) -> list[str]:
        return list(self.call("accept_database", hosts=hosts))

    def drain_agent(
        self, host: str, rate: float | None = None, dry_run: bool = False
    ) -> list[Json]:
        return list(self.call("drain_agent", host=host, rate=rate, dry_run=dry_run))

    def cancel_drain(self, host: str) -> None:
        self.call("cancel_drain", host=host)

    def restore_agent(
        self, host: str, rate: float | None = None, dry_run: bool = False
    ) -> list[Json]:
        return list(self.call("restore_agent", host=host, rate=rate, dry_run=dry_run))

    def rebalance_routers(self, dry_run: bool = False, rate: float | None = None) -> list[Json]:
        return list(self.call("rebalance_routers", dry_run=dry_run, rate=rate))

    def pause_failover(self, seconds: float | None = None) -> None:
        self.call("pause_failover", seconds=seconds)

    def resume_failover(self) -> None:
        self.call("resume_failover")

    def show_failover(self) -> Json:
        return dict(self.call("show_failover"))

    # Networks and servers

    def create_network(self, network: Fields) -> Json:
        return dict(self.call("create_network", network=network))

    def delete_network(self, network: str) -> None:
        self.call("delete_network", network=network)

    def list_networks(self) -> list[Json]:
        return list(self.call("list_networks"))

    def create_port(self, port: Fields) -> Json:
        return dict(self.call("create_port", port=port))

    def delete_port(self, port: str) -> None:
        self.call("delete_port", port=port)

    def list_ports(self) -> list[Json]:
        return self._paged("list_ports", "serial")

    def create_floating_ip(self, network: str, id: str | None = None) -> Json:
        return dict(self.call("create_floating_ip", network=network, id=id))

    def delete_floating_ip(self, id: str) -> None:
        self.call("delete_floating_ip", id=id)

    def list_floating_ips(self) -> list[Json]:
        return self._paged("list_floating_ips", "id")

    def apply_server(self, server: Fields) -> Json:
        return dict(self.call("apply_server", server=server))

    def plan_server(self, server: Fields) -> Json:
        return dict(self.call("plan_server", server=server))

    def show_server_backend(self) -> str:
        return str(self.call("show_server_backend"))

    def show_server(self, name: str) -> Json:
        return dict(self.call("show_server", name=name))

    def list_servers(self) -> list[Json]:
        return self._paged("list_servers", "name")

    def delete_server(self, name: str) -> None:
        self.call("delete_server", name=name)

    def apply_stack(self, stack: Fields, dry_run: bool = False) -> Json:
        return dict(self.call("apply_stack", stack=stack, dry_run=dry_run))

    def set_stack_outputs(self, name: str, outputs: Fields) -> None:
        self.call("set_stack_outputs", name=name, outputs=outputs)

    def show_stack(self, name: str) -> Json:
        return dict(self.call("show_stack", name=name))

    def list_stacks(self) -> list[Json]:
        return list(self.call("list_stacks"))

    def delete_stack(self, name: str) -> None:
        self.call("delete_stack", name=name)

    # Queues, modules and packages

    def list_queues(self) -> list[Json]:
        return list(self.call("list_queues"))

    def retry_task(self, task_id: str) -> None:
        self.call("retry_task", task_id=task_id)

    def skip_task(self, task_id: str) -> None:
        self.call("skip_task", task_id=task_id)

    def list_modules(self) -> list[Json]:
        return list(self.call("list_modules"))

    def configure_module(
        self,
        name: str,
        enabled: bool | None = None,
        settings: Fields | None = None,
        confirm: bool = False,
        as_typed: Fields | None = None,
    ) -> None:
        arguments = {"enabled": enabled, "settings": settings, "as_typed": as_typed}
        self.call("configure_module", name=name, confirm=confirm, **arguments)

    def install_package(
        self,
        name: str,
        version: str,
        settings: Fields | None = None,
        as_typed: Fields | None = None,
    ) -> None:
        self.call(
            "install_package", name=name, version=version, settings=settings, as_typed=as_typed
        )

    def remove_package(self, name: str) -> None:
        self.call("remove_package", name=name)

    def list_packages(self) -> list[Json]:
        return list(self.call("list_packages"))


def _by_host(**kinds: Sequence[Fields]) -> Iterable[_Records]:
    """Groups records by their field `host`, in the order in which the hosts first appear."""
    groups = defaultdict[str, _Records](dict)
    for kind, records in kinds.items():
        for record in records:
            # A malformed record is sent too, so that the daemon's error names its fault.
            host = record.get("host") if isinstance(record, Mapping) else None
            groups[str(host)].setdefault(kind, []).append(record)
    return groups.values()


def _is_zone(aggregate: Fields) -> bool:
    return "availability_zone" in (aggregate.get("metadata") or ())


def _parts(*groups: _Records) -> Iterator[_Records]:
    """Joins groups of records into parts of about `_PART_BYTES`, and splits no group."""
    part: _Records = {}
    size = 0
    for group in groups:
        if size > _PART_BYTES:
            yield part
            part, size = {}, 0
        for kind, records in group.items():
            part.setdefault(kind, []).extend(records)
            size += len(json.dumps(records, default=str))
    yield part
