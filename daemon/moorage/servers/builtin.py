"""The task that makes a server what was asked for.

Each step commits with the server's record, which says what comes next. So after a crash the task
goes on where it was, and at most repeats a call to a compute agent.
"""

import functools
import uuid
from collections.abc import Callable, Collection, Generator
from typing import Any

import msgspec
from oslo_log import log

from moorage.agents.records import COMPUTE
from moorage.agents.room import Agents
from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.masking import masked, masking
from moorage.placement.request import (
    FilterProperties,
    Image,
    InstanceProperties,
    Request,
    RequestSpec,
    Retry,
)
from moorage.placement.room import Placement
from moorage.queues.records import Done, Job, Task
from moorage.queues.room import Queues, Run, Steps, Work
from moorage.records import Json, parse, plain
from moorage.servers.backends import Compute
from moorage.servers.dependencies import await_dependencies
from moorage.servers.ports import Wiring
from moorage.servers.records import Build, Instance, Leftover, Server, Wish
from moorage.servers.spec import ServerSpec
from moorage_rpc.exceptions import ComputeAgentFailed, InvalidRequest, MoorageError

LOG = log.getLogger(__name__)

Slow = Generator[Work, Any, None]

_APPLY, _TERMINATE = "ServerApply", "ServerTerminate"


def placement_request(
    instance_id: str, spec: ServerSpec, tried: tuple[tuple[str, str], ...] = ()
) -> Request:
    if isinstance(spec.flavor, str):
        raise InvalidRequest(
            f"flavor: give the sizes of {spec.flavor}; only the back end openstack knows names"
        )
    image = parse(spec.image, Image, "image") if isinstance(spec.image, dict) else Image(spec.image)
    owner = InstanceProperties(project_id=spec.project_id, availability_zone=spec.availability_zone)
    retry = Retry(len(tried) + 1, list(tried)) if tried else None
    # All nodes of a tried host are out, or a late termination there could hit the next attempt.
    hosts = [host for host, _ in tried]
    properties = FilterProperties(spec.scheduler_hints, ignore_hosts=hosts, retry=retry)
    return Request.of(RequestSpec([instance_id], spec.flavor, owner, image), properties)


def _call(secrets: Collection[str], method: Callable[..., None], *arguments: Any) -> None:
    """Calls a compute agent, whose error may quote what it was given."""
    with masking(secrets):
        method(*arguments)


class Lifecycle:
    def __init__(
        self,
        servers: Records[Server],
        view: Callable[[Server], Json],
        queues: Queues,
        agents: Agents,
        placement: Placement,
        wiring: Wiring,
        compute: Compute,
    ) -> None:
        self._servers, self._view, self._queues, self._agents = servers, view, queues, agents
        self._placement, self._wiring, self._compute = placement, wiring, compute
        queues.register(_APPLY, self._apply, on_skip=self._give_up)
        queues.register(_TERMINATE, self._terminate_again, on_skip=self._forget_leftover)

    def queue(self, tx: Transaction, name: str) -> None:
        task = self._queues.add_last(tx, f"server/{name}", Job(_APPLY, name))
        self._queues.retry(tx, task)

    def _apply(self, run: Run) -> Steps:
        while server := self._servers.get(run.task.target):
            if server.leftover:
                yield from self._sweep(run, server.leftover)
            elif server.unannounced:
                self._announce(run.tx, server)
            elif server.build:
                yield from self._build(run, server, server.build)
            elif server.is_doomed:
                if server.current:
                    yield from self._terminate(
                        run, Leftover(server.current.id, server.current.host)
                    )
                self._delete(run.tx, self._servers.by_id[server.id])
            elif server.wish and server.wish.after:
                if wait := await_dependencies(run.tx, self._servers, server):
                    return wait
            elif server.wish:
                self._begin(run.tx, server, server.wish)
            else:
                break
        return Done()

    def _change(self, tx: Transaction, name: str, **fields: Any) -> Server:
        """A request may have changed the record while a compute agent was being called."""
        return tx.update(self._servers, self._servers.by_id[name], **fields)

    def _begin(self, tx: Transaction, server: Server, wish: Wish) -> None:
        try:
            with tx.savepoint():
                if server.current and not wish.spec.replaces(server.current.spec):
                    self._update(tx, server.current, wish)
                else:
                    self._prepare_build(tx, server, wish)
        except MoorageError as error:
            fault = masked(str(error), wish.spec.hidden_values)
            self._change(tx, server.id, wish=None, fault=fault, unannounced="server.error")

    def _update(self, tx: Transaction, old: Instance, wish: Wish) -> None:
        steps = self._wiring.plan(old, wish)
        # First, so that a full subnet has room for the port that takes a freed place.
        self._wiring.unwire(tx, old, but=[s.port.id for s in steps if s.want and s.port])
        new = self._wiring.wire(tx, msgspec.structs.replace(old, spec=wish.spec), old, steps)
        event = "server.update.end"
        self._change(tx, wish.spec.name, wish=None, current=new, fault=None, unannounced=event)

    def _prepare_build(self, tx: Transaction, server: Server, wish: Wish) -> None:
        old, instance_id = server.current, server.next_instance_id
        before, steps = self._wiring.ports_of(old), self._wiring.plan(old, wish)
        new = Instance(instance_id, wish.spec, *self._place(tx, instance_id, wish.spec))
        build = Build(self._wiring.wire(tx, new, old, steps), before)
        self._change(tx, server.id, wish=None, build=build, next_instance_id=str(uuid.uuid4()))

    def _place(
        self,
        tx: Transaction,
        instance_id: str,
        spec: ServerSpec,
        tried: tuple[tuple[str, str], ...] = (),
    ) -> tuple[str, str]:
        [place] = self._placement.select_destinations(
            tx, placement_request(instance_id, spec, tried)
        )
        return place["host"], place["nodename"]

    def _build(self, run: Run, server: Server, build: Build) -> Slow:
        instance = build.instance
        if build.error is not None:
            if server.is_doomed:
                self._roll_back(run.tx, server, build, build.error)
            else:
                self._try_elsewhere(run.tx, server, build)
            return
        try:
            if self._has_agent(instance.host):
                fields = {
                    "id": instance.id,
                    "host": instance.host,
                    "nics": self._wiring.nics(instance),
                }
                given = dict.fromkeys(ServerSpec.__struct_fields__) | plain(instance.spec) | fields
                del given["hidden_values"]
                yield functools.partial(
                    _call, server.secrets, self._compute.build, instance.host, given
                )
        except ComputeAgentFailed as error:  # it may have built the instance all the same
            failed = msgspec.structs.replace(build, error=str(error))
            self._change(
                run.tx, server.id, build=failed, leftover=Leftover(instance.id, instance.host)
            )
            return
        if old := server.current:
            self._wiring.unwire(run.tx, old, but=[nic.port_id for nic in instance.nics])
        self._change(
            run.tx,
            server.id,
            current=instance,
            build=None,
            fault=None,
            leftover=Leftover(old.id, old.host) if old else None,
            unannounced="server.update.end" if old else "server.create.end",
        )

    def _try_elsewhere(self, tx: Transaction, server: Server, build: Build) -> None:
        failed = build.instance
        tried = (*build.tried, (failed.host, failed.nodename))
        try:
            with tx.savepoint():
                host, nodename = self._place(tx, failed.id, failed.spec, tried)
        except MoorageError:
            self._roll_back(tx, server, build, build.error or "")
            return
        moved = msgspec.structs.replace(failed, host=host, nodename=nodename)
        self._wiring.point(tx, moved, away_from=None)
        self._change(tx, server.id, build=Build(moved, build.ports_before, tried))

    def _roll_back(self, tx: Transaction, server: Server, build: Build, fault: str) -> None:
        self._wiring.restore(tx, build.instance, server.current, build.ports_before)
        self._placement.release_instances(tx, [build.instance.id])
        self._change(tx, server.id, build=None, fault=fault, unannounced="server.error")

    def _announce(self, tx: Transaction, server: Server) -> None:
        tx.notify(
            server.unannounced or "", self._view(self._change(tx, server.id, unannounced=None))
        )

    def _delete(self, tx: Transaction, server: Server) -> None:
        tx.notify("server.delete.end", self._view(server) | {"status": "DELETED"})
        if old := server.current:
            self._wiring.point(tx, None, away_from=old)
            self._wiring.unwire(tx, old)
            self._placement.release_instances(tx, [old.id])
        if server.wish:  # it was asked for again meanwhile
            tx.put(self._servers, server.restarted())
        else:
            tx.delete(self._servers, server.id)

    def _has_agent(self, host: str) -> bool:
        agent = self._agents.find(COMPUTE, host)
        if agent and not agent.alive:
            raise ComputeAgentFailed(f"The compute agent on {host} is dead")
        return agent is not None

    def _terminate(self, run: Run, leftover: Leftover) -> Slow:
        if self._has_agent(leftover.host):
            secrets = server.secrets if (server := self._servers.get(run.task.target)) else ()
            yield functools.partial(
                _call, secrets, self._compute.terminate, leftover.host, leftover.instance_id
            )

    def _sweep(self, run: Run, leftover: Leftover) -> Slow:
        """One try. A host that is away must not keep the server from being used or changed."""
        try:
            yield from self._terminate(run, leftover)
            self._release(run.tx, run.task.target, leftover)
        except ComputeAgentFailed as error:
            LOG.warning("%s stays on %s for now: %s", leftover.instance_id, leftover.host, error)
            self._terminate_later(run.tx, run.task.target, leftover)
        self._change(run.tx, run.task.target, leftover=None)

    def _terminate_later(self, tx: Transaction, name: str, leftover: Leftover) -> None:
        self._queues.add_last(
            tx, f"server/{name}", Job(_TERMINATE, name, plain(leftover), steps_aside=True)
        )

    def _terminate_again(self, run: Run) -> Steps:
        yield from self._terminate(run, parse(run.task.job.payload, Leftover))
        self._forget_leftover(run.tx, run.task)
        return Done()

    def _forget_leftover(self, tx: Transaction, task: Task) -> None:
        self._release(tx, task.target, parse(task.job.payload, Leftover))

    def _release(self, tx: Transaction, name: str, leftover: Leftover) -> None:
        """A failed attempt's claim goes on to the next host, so only a replaced one's ends here."""
        server = self._servers.get(name)
        in_use = server.instances if server else []
        if all(each.id != leftover.instance_id for each in in_use):
            self._placement.release_instances(tx, [leftover.instance_id])

    def _give_up(self, tx: Transaction, task: Task) -> None:
        """Skipping the task rolls a build back, and ends a deletion without the compute agent."""
        if not (server := self._servers.get(task.target)):
            return
        if server.leftover:
            self._terminate_later(tx, server.id, server.leftover)
        if server.build:
            building = server.build.instance
            self._terminate_later(tx, server.id, Leftover(building.id, building.host))
            self._roll_back(tx, server, server.build, "The task was skipped")
        elif server.wish:
            self._change(tx, server.id, fault="The task was skipped", unannounced="server.error")
        server = self._change(tx, server.id, wish=None, leftover=None)
        if server.is_doomed:
            self._delete(tx, server)
        elif server.unannounced:
            self._announce(tx, server)
