"""The built-in back end: moorage's own placement and ports, and its compute agents.

After a crash it repeats at most one call to a compute agent.
"""

import functools
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace
from oslo_log import log

from moorage.agents.compute import Compute
from moorage.agents.records import COMPUTE
from moorage.agents.registry import Agents
from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.instances.claims import Claims
from moorage.instances.moves import Moves
from moorage.masking import masked, masking
from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.placement import groups
from moorage.placement.inventory import Placement
from moorage.placement.records import ServerGroup
from moorage.placement.request import Flavor
from moorage.queues.queues import Queues, Run, Steps
from moorage.queues.records import Done, Job, Task, Wait
from moorage.records import parse, plain
from moorage.servers.backend import SKIPPED, ServerRun, Step
from moorage.servers.diff import PortStep, plan_ports
from moorage.servers.ownership import Nodes, placement_request
from moorage.servers.ports import InstancePorts
from moorage.servers.records import Build, DesiredServer, Leftover, Server, ServerInstance
from moorage.servers.spec import ServerSpec
from moorage.servers.validation import AUTO_NETWORK, Validator
from moorage_rpc.exceptions import ComputeAgentFailed, Conflict, InvalidRequest, MoorageError

LOG = log.getLogger(__name__)

_TERMINATE = "ServerTerminate"


class BuiltinBackend:
    """See `backend.Backend`."""

    name, is_external = "builtin", False

    def __init__(
        self,
        servers: Records[Server],
        queues: Queues,
        agents: Agents,
        placement: Placement,
        claims: Claims,
        moves: Moves,
        networks: Networks,
        ports: Ports,
        compute: Compute,
    ) -> None:
        self._servers, self._queues, self._agents = servers, queues, agents
        self._cluster, self._networks, self._compute = placement.cluster, networks, compute
        self._claims, self._moves = claims, moves
        self._ports, self._validator = InstancePorts(ports), Validator(networks, ports)
        self._needs_ipv4 = ports.needs_ipv4
        self._unterminated = queues.records.multi_index(_still_held)
        queues.register(_TERMINATE, self._terminate_again, on_skip=self._forget_leftover)
        placement.on_stricter_groups(self._refuse_broken_groups)

    def validate(self, spec: ServerSpec, server: Server | None) -> DesiredServer:
        self._cluster.topologies.check(placement_request("validation", spec).demand.topology)
        self._refuse_held_volumes(spec)
        return self._validator.validate(spec, server)

    def accept(self, tx: Transaction, desired: DesiredServer) -> None:
        is_auto = any(each.location.network_id == AUTO_NETWORK.id for each in desired.nic_requests)
        if is_auto and not self._networks.records.get(AUTO_NETWORK.name):
            self._networks.create(tx, AUTO_NETWORK)

    def plan_ports(self, old: ServerInstance | None, desired: DesiredServer) -> list[PortStep]:
        nics = old.nics if old else ()
        return plan_ports(nics, self._networks.ports.by_id, desired, self._needs_ipv4)

    def resizes(self, old: ServerInstance, spec: ServerSpec) -> bool:
        instance, agent = self._cluster.instances.get(old.id), self._agents.find(COMPUTE, old.host)
        can_move = agent is None or agent.configurations.moves
        return bool(spec.may_resize(old.spec) and can_move and instance)

    def begin(self, run: ServerRun, desired: DesiredServer) -> Step:
        yield from ()
        old = run.server.current
        instance = self._cluster.instances.get(old.id) if old else None
        if instance and instance.move:
            return Wait(f"the move of its instance to {instance.move.host}")
        try:
            with run.tx.savepoint():
                ended = instance and instance.last_move
                if ended and ended.id == desired.move_id and ended.failure:
                    raise Conflict(f"The resize was reverted: {ended.failure}")
                if old and self.resizes(old, desired.spec):
                    self._resize(run, old, desired)
                elif old and not desired.spec.replaces(old.spec):
                    self._update_in_place(run, old, desired)
                else:
                    if old:  # a resize that was possible when it was accepted may not be now
                        desired.spec.refuse_impossible_change(old.spec)
                    self._start_build(run, desired)
        except MoorageError as error:
            run.fail(masked(str(error), desired.spec.hidden_values), desired=None)
        return None

    def build(self, run: ServerRun, build: Build) -> Step:
        new = build.instance
        given = dict.fromkeys(ServerSpec.__struct_fields__) | plain(new.spec)
        given |= {"id": new.id, "host": new.host} | self._ports.for_agent(new)
        del given["hidden_values"]
        try:
            yield from self._call_agent(run.server.id, self._compute.build, new.host, given)
        except ComputeAgentFailed as error:  # the agent may have built the instance even so
            run.change(build=replace(build, error=str(error)), leftover=Leftover.of_failed(new))
            return None
        if old := run.server.current:
            self._ports.release(run.tx, old, but=[nic.port_id for nic in new.nics])
        run.succeed(new, Leftover(old.id, old.host) if old else None)
        return None

    def recover(self, run: ServerRun, build: Build) -> Step:
        yield from ()
        if run.server.is_deleting or not self._try_another_host(run, build):
            self._roll_back(run, build, build.error)
        return None

    def remove_leftover(self, run: ServerRun, leftover: Leftover) -> Step:
        """Tries once. A host that is down must not keep the server from being used or changed."""
        name = run.server.id
        try:
            yield from self._terminate(name, leftover)
            self._release_claim(run.tx, name, leftover)
        except ComputeAgentFailed as error:
            LOG.warning("%s stays on %s for now: %s", leftover.instance_id, leftover.host, error)
            self._terminate_later(run, leftover)
        run.change(leftover=None)
        return None

    def delete(self, run: ServerRun) -> Step:
        if old := run.server.current:
            instance = self._cluster.instances.get(old.id)
            if (move := instance.move if instance else None) and move.is_by_agent:
                return Wait(f"the move of its instance to {move.host}")
            # Someone else's move may have left a copy at either end.
            for host in dict.fromkeys([old.host, move.host if move else old.host]):
                yield from self._terminate(run.server.id, Leftover(old.id, host))
        self._forget(run)
        return None

    def skip(self, run: ServerRun) -> bool:
        """Rolls a build back, and ends a deletion without the compute agent."""
        server = run.server
        if server.leftover:
            self._terminate_later(run, server.leftover)
        if build := server.build:
            self._terminate_later(run, Leftover.of_failed(build.instance))
            self._roll_back(run, build, SKIPPED)
        elif server.desired:
            run.fail(SKIPPED)
        if run.change(desired=None, leftover=None).is_deleting:
            self._forget(run)
        else:
            run.announce()
        return False

    def _resize(self, run: ServerRun, old: ServerInstance, desired: DesiredServer) -> None:
        """Begins the resize. Once it is confirmed, the rest of the request is applied in place."""
        flavor, instances = desired.spec.flavor, self._cluster.instances
        assert isinstance(flavor, Flavor)
        if (switch := self._cluster.switches.get(old.host)) and switch.has_lost_agent:
            raise Conflict(f"Nothing can resize it: {old.host}'s dead compute agent was deleted")
        why = f"the flavor of the server {run.server.id} has changed"
        move = self._moves.begin(run.tx, instances[old.id], None, flavor, why)
        run.change(desired=replace(desired, move_id=move.id))
        if not move.is_by_agent:
            self._moves.end(run.tx, instances[old.id], True, "its host has no compute agent")

    def _update_in_place(self, run: ServerRun, old: ServerInstance, desired: DesiredServer) -> None:
        steps = self.plan_ports(old, desired)
        # Old ports go first, so that a full subnet has an address for a new one.
        self._ports.release(run.tx, old, but=[s.port.id for s in steps if s.request and s.port])
        run.succeed(self._wire(run, replace(old, spec=desired.spec), steps))
        run.change(desired=None)

    def _start_build(self, run: ServerRun, desired: DesiredServer) -> None:
        old, new_id, spec = run.server.current, run.server.next_instance_id, desired.spec
        self._refuse_held_volumes(spec)
        before, steps = self._ports.of(old), self.plan_ports(old, desired)
        new = ServerInstance(new_id, spec, *self._place(run.tx, new_id, spec, ()))
        run.start_build(Build(self._wire(run, new, steps), before))

    def _wire(self, run: ServerRun, new: ServerInstance, steps: list[PortStep]) -> ServerInstance:
        """Gives the instance its ports and floating IPs, taking over the old one's as planned."""
        nics = (self._ports.nic(run.tx, new.spec.name, step) for step in steps if step.request)
        new = replace(new, nics=tuple(nics))
        self._ports.bind(run.tx, new, run.server.current)
        return new

    def _place(self, tx: Transaction, id: str, spec: ServerSpec, tried: Nodes) -> tuple[str, str]:
        [place] = self._claims.select_destinations(tx, placement_request(id, spec, tried))
        return place["host"], place["nodename"]

    def _try_another_host(self, run: ServerRun, build: Build) -> bool:
        failed = build.instance
        if failed.spec.has_volumes and self._unterminated["instance", failed.id]:
            return False  # two hosts could write to one volume
        tried = (*build.tried, (failed.host, failed.nodename))
        try:
            with run.tx.savepoint():
                host, nodename = self._place(run.tx, failed.id, failed.spec, tried)
        except MoorageError:
            return False
        moved = replace(failed, host=host, nodename=nodename)
        self._ports.bind(run.tx, moved, old=None)
        run.change(build=Build(moved, build.ports_before, tried))
        return True

    def _roll_back(self, run: ServerRun, build: Build, fault: str | None) -> None:
        self._ports.restore(run.tx, build, run.server.current)
        self._claims.release(run.tx, [build.instance.id])
        run.fail(fault, build=None)

    def _forget(self, run: ServerRun) -> None:
        old = run.server.current
        run.forget()  # first, since its notification shows the ports
        if old:
            self._ports.bind(run.tx, None, old)
            self._ports.release(run.tx, old)
            self._claims.release(run.tx, [old.id])

    def _call_agent(self, name: str, method: Callable[..., None], host: str, argument: Any) -> Step:
        """Calls the host's compute agent, if it has one, about the server of this name."""
        if agent := self._agents.find(COMPUTE, host):
            if not agent.alive:
                raise ComputeAgentFailed(f"The compute agent on {host} is dead")
            secrets = server.secrets if (server := self._servers.get(name)) else ()

            def call() -> None:
                with masking(secrets):  # the agent's error may quote what it was given
                    method(host, argument)

            yield call
        return None

    def _terminate(self, name: str, leftover: Leftover) -> Step:
        terminate: Callable[..., None] = self._compute.terminate
        if leftover.keep_volumes:
            terminate = functools.partial(terminate, keep_volumes=leftover.keep_volumes)
        return self._call_agent(name, terminate, leftover.host, leftover.instance_id)

    def _terminate_later(self, run: ServerRun, leftover: Leftover) -> None:
        job = Job(_TERMINATE, run.server.id, plain(leftover), steps_aside=True)
        self._queues.add_last(run.tx, f"server/{job.target}", job)

    def _terminate_again(self, run: Run) -> Steps:
        name, leftover = run.task.target, parse(run.task.job.payload, Leftover)
        # A failed build has the id of the server, which may have moved to that host since.
        server, instance = (
            self._servers.get(name),
            self._cluster.instances.get(leftover.instance_id),
        )
        if instance and server and server.current and server.current.id == instance.id:
            if instance.host == leftover.host:
                return Done()
            if instance.move and instance.move.host == leftover.host:
                raise Conflict(f"The server is moving to {leftover.host}, where a build had failed")
        yield from self._terminate(name, leftover)
        self._forget_leftover(run.tx, run.task)
        return Done()

    def _forget_leftover(self, tx: Transaction, task: Task) -> None:
        self._release_claim(tx, task.target, parse(task.job.payload, Leftover))

    def _release_claim(self, tx: Transaction, name: str, leftover: Leftover) -> None:
        """Releases a replaced instance's claim. A failed build takes its own to the next host."""
        in_use = server.claimed_instances if (server := self._servers.get(name)) else []
        if all(each.id != leftover.instance_id for each in in_use):
            self._claims.release(tx, [leftover.instance_id])

    def _refuse_held_volumes(self, spec: ServerSpec) -> None:
        for volume in spec.volume_keys:
            if task := self._unterminated.one(("volume", volume)):
                raise Conflict(
                    f"block_device_mapping_v2: a failed build of {task.target} may still have the "
                    f"volume {volume} attached on {task.job.payload['host']}; wait for the task "
                    f"{task.id}, which terminates it"
                )

    def _refuse_broken_groups(self, changed: list[ServerGroup]) -> None:
        """Refuses a group's change that its servers would break, since they are not moved."""
        hosts = {i.id: i.host for server in self._servers.all() for i in server.claimed_instances}
        for group in changed:
            used = [hosts[each] for each in self._cluster.members(group) if each in hosts]
            if breach := groups.breach(self._cluster, group, used):
                raise Conflict(f"Running servers are not moved, and with this change {breach}")


def _still_held(task: Task) -> list[tuple[str, str]]:
    """Lists the instance that a task has yet to terminate, and that instance's volumes."""
    if task.job.type != _TERMINATE:
        return []
    leftover = parse(task.job.payload, Leftover)
    return [("instance", leftover.instance_id), *(("volume", key) for key in leftover.volume_keys)]


class NovaNetworkBackend(BuiltinBackend):
    """Acts as a cloud without Neutron, whose users cannot name ports or subnets."""

    name = "nova_network"

    def validate(self, spec: ServerSpec, server: Server | None) -> DesiredServer:
        for index, item in enumerate(spec.items):
            for key in ("subnet", "port", "port_extra_properties"):
                if getattr(item, key):
                    raise InvalidRequest(f"networks[{index}]: {self.name} has no {key}")
        return super().validate(spec, server)
