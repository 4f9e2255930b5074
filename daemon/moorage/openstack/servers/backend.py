"""The task that makes a server in OpenStack what was asked for.

It goes through the same states of the record as the built-in back end's. In each it looks at the
cloud, works out the moves that remain, writes down the first, and only then makes it.
"""

import functools
import uuid
from collections.abc import Callable, Collection, Generator, Iterable
from typing import Any, NoReturn

from msgspec.structs import replace
from oslo_config import cfg
from oslo_log import log

from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.masking import masked, masking
from moorage.networks.ipam import Networks
from moorage.openstack.servers import calls as moves
from moorage.openstack.servers import validation
from moorage.openstack.servers.api import Api, Crashed, Outdated, Refused
from moorage.openstack.servers.build_inputs import survey
from moorage.openstack.servers.calls import Move
from moorage.openstack.servers.observed import Sight, identified, look
from moorage.openstack.servers.planning import draft_build
from moorage.queues.records import Done, Job, Task, Wait
from moorage.queues.room import Queues, Run, Steps, Work
from moorage.records import Json
from moorage.servers.backends import OPENSTACK_TASK
from moorage.servers.dependencies import await_dependencies
from moorage.servers.journal import Journal, Sent
from moorage.servers.records import Build, Leftover, Server, Wish
from moorage.servers.spec import ServerSpec
from moorage_rpc.exceptions import CloudRefused, CloudUnreachable, MoorageError

LOG = log.getLogger(__name__)

Step = Generator[Work, Any, Wait | None]

_SKIPPED = "The task was skipped"
_CRASHES_THAT_REFUSE = 3  # Nova answers 500 for good when a hypervisor cannot attach a port


class Lifecycle:
    def __init__(
        self,
        api: Api,
        conf: cfg.ConfigOpts,
        queues: Queues,
        networks: Networks,
        servers: Records[Server],
        view: Callable[[Server], Json],
    ) -> None:
        self._api, self._options, self._queues = api, conf.openstack, queues
        self._networks, self._servers, self._view = networks, servers, view
        queues.register(OPENSTACK_TASK, self._apply, on_skip=self._skip)

    def wish(self, spec: ServerSpec, server: Server | None) -> Wish:
        validation.check_spec(spec)
        old = server.current if server and not server.is_doomed else None
        wish = validation.provisional_wish(spec, old)
        self._check_promises(wish, server)
        return wish

    def queue(self, tx: Transaction, name: str) -> None:
        task = self._queues.add_last(tx, f"server/{name}", Job(OPENSTACK_TASK, name))
        self._queues.retry(tx, task)

    def _check_promises(self, wish: Wish, server: Server | None) -> None:
        other = functools.partial(self._networks.holder, but=wish.spec.name)
        validation.check_promises(wish.wants, server.current if server else None, other)

    def _apply(self, run: Run) -> Steps:
        wait = None
        while not wait and (server := self._servers.get(run.task.target)) and server.in_openstack:
            if server.leftover:
                wait = yield from self._sweep(run, server.leftover)
            elif server.unannounced:
                self._announce(run.tx, server)
            elif server.build and server.build.error is None:
                wait = yield from self._build(run)
            elif server.build:
                wait = yield from self._roll_back(run)
            elif server.is_doomed:
                wait = yield from self._delete(run)
            elif server.wish and server.wish.after:
                wait = await_dependencies(run.tx, self._servers, server)
            elif server.wish:
                yield from self._begin(run, server, server.wish)
            else:
                break
        return wait or Done()

    def _record(self, run: Run) -> Server:
        """A request may have changed it while the cloud was being called."""
        return self._servers.by_id[run.task.target]

    def _change(self, run: Run, **fields: Any) -> Server:
        return run.tx.update(self._servers, self._record(run), **fields)

    def _look(self, run: Run) -> Generator[Work, Any, Sight]:
        sight: Sight = yield functools.partial(look, self._api, self._record(run))
        return sight

    def _begin(self, run: Run, server: Server, wish: Wish) -> Step:
        try:
            found = yield functools.partial(survey, self._api, server, wish.spec)
            self._check_promises(found.resolved.wish, server)
            build = draft_build(server.current, found, server.next_instance_id)
            outcome: Json = {"build": build, "next_instance_id": str(uuid.uuid4())}
        except CloudUnreachable:
            raise
        except MoorageError as error:
            outcome = {"fault": masked(str(error), server.secrets), "unannounced": "server.error"}
        server = self._record(run)
        if server.wish == wish and not server.is_doomed:  # or else a later request has come
            self._change(run, wish=None, **outcome)
        return None

    def _look_at_build(self, run: Run) -> Generator[Work, Any, tuple[Build, Journal, Sight]]:
        sight = yield from self._look(run)
        recorded = self._record(run).build
        assert recorded is not None
        if (build := identified(recorded, sight)) != recorded:
            self._change(run, build=build)
        return build, build.journal or Journal(), sight

    def _build(self, run: Run) -> Step:
        build, journal, sight = yield from self._look_at_build(run)
        server = self._record(run)
        remaining = _unmade(moves.forward(build.instance, server.current, journal, sight), journal)
        if not remaining:
            self._finish(run, server, build)
            return None
        try:
            # A rollback could not undo a call that has yet to take effect.
            if wait := self._wait_for_sent(run, remaining):
                return wait
            if journal.is_skipped:
                raise CloudRefused(_SKIPPED)
            # Not while Nova builds: it may not know yet which ports it has to spare.
            if server.is_doomed and remaining[0].requests:
                raise CloudRefused("The server was deleted meanwhile")
            return (yield from self._make(run, remaining[0]))
        except CloudRefused as error:
            failed = replace(build, error=str(error), journal=replace(journal, made=()))
            self._change(run, build=failed, sent=None)
            return None

    def _finish(self, run: Run, server: Server, build: Build) -> None:
        old, new, leftover = server.current, build.instance, None
        if old:
            kept = {nic.port_id for nic in new.nics}
            gone = tuple(n.port_id for n in old.nics if n.is_owned and n.port_id not in kept)
            if gone or old.id != new.id:
                leftover = Leftover("" if old.id == new.id else old.id, old.host, gone)
        event = "server.update.end" if old else "server.create.end"
        self._change(
            run,
            current=new,
            build=None,
            sent=None,
            fault=None,
            leftover=leftover,
            unannounced=event,
        )

    def _roll_back(self, run: Run) -> Step:
        build, journal, sight = yield from self._look_at_build(run)
        server = self._record(run)
        undo = moves.backward(build.instance, server.current, journal, sight, not server.is_doomed)
        if remaining := _unmade(undo, journal):
            return (yield from self._insist(run, remaining))
        self._change(run, build=None, sent=None, fault=build.error, unannounced="server.error")
        return None

    def _sweep(self, run: Run, leftover: Leftover) -> Step:
        sight = yield from self._look(run)
        if remaining := list(moves.removal(leftover, sight)):
            return (yield from self._insist(run, remaining))
        self._change(run, leftover=None, sent=None)
        return None

    def _delete(self, run: Run) -> Step:
        if instance := self._record(run).current:
            sight = yield from self._look(run)
            if remaining := list(moves.deletion(instance, sight)):
                return (yield from self._insist(run, remaining))
        self._forget(run.tx, self._record(run))
        return None

    def _insist(self, run: Run, remaining: list[Move]) -> Step:
        """There is no way back from here, so a refusal fails the task, which is then retried."""
        try:
            return self._wait_for_sent(run, remaining) or (yield from self._make(run, remaining[0]))
        except CloudRefused as error:
            self._change(run, sent=None)
            yield functools.partial(_fail, error)  # a plain raise would take the change back
            return None

    def _wait_for_sent(self, run: Run, remaining: list[Move]) -> Wait | None:
        sent = self._record(run).sent
        if not sent or not any(move.key == sent.key and move.requests for move in remaining):
            return None
        return self._wait(run, sent)

    def _wait(self, run: Run, sent: Sent) -> Wait | None:
        if run.tx.now < sent.until:
            doubt = "" if sent.is_accepted else ", which got no answer and may yet take effect"
            return Wait(f"the call to {sent.key}{doubt}", self._options.poll_interval)
        if sent.is_accepted:
            raise CloudRefused(f"Could not {sent.key} within {self._options.build_timeout:g} s")
        return None

    def _make(self, run: Run, move: Move) -> Step:
        if move.failure:
            reason = masked(move.failure, self._record(run).secrets)
            raise CloudRefused(f"Could not {move.key}: {reason}")
        sent = self._record(run).sent
        sent = sent if sent and sent.key == move.key else None
        if not move.requests:
            if not sent:
                self._change(run, sent=(sent := self._accepted(run, move)))
            self._wait(run, sent)
            return Wait("Nova, which is working on the server", self._options.poll_interval)
        tries = sent.tries + 1 if sent else 1
        self._change(run, sent=Sent(move.key, run.tx.now + self._options.settle_time, tries))
        try:
            yield functools.partial(_send, self._api, move, self._record(run).secrets)
        except Outdated:
            self._change(run, sent=None)
            return Wait(f"another look before it can {move.key}", self._options.poll_interval)
        except (Refused, Crashed) as error:
            if isinstance(error, Crashed) and tries < _CRASHES_THAT_REFUSE:
                raise
            raise CloudRefused(f"Could not {move.key}: {error}") from None
        build = self._record(run).build
        if move.is_edit and build and build.journal:
            journal = replace(build.journal, made=(*build.journal.made, move.key))
            self._change(run, build=replace(build, journal=journal), sent=None)
        else:
            self._change(run, sent=self._accepted(run, move))
        return None

    def _accepted(self, run: Run, move: Move) -> Sent:
        return Sent(move.key, run.tx.now + self._options.build_timeout, is_accepted=True)

    def _announce(self, tx: Transaction, server: Server) -> None:
        announced = tx.update(self._servers, server, unannounced=None)
        tx.notify(server.unannounced or "", self._view(announced))

    def _forget(self, tx: Transaction, server: Server) -> None:
        tx.notify("server.delete.end", self._view(server) | {"status": "DELETED"})
        if server.wish:  # it was asked for again meanwhile
            tx.put(self._servers, server.restarted())
        else:
            tx.delete(self._servers, server.id)

    def _skip(self, tx: Transaction, task: Task) -> None:
        """Gives up the step that the task is at. A new task does what follows from that."""
        if not ((server := self._servers.get(task.target)) and server.in_openstack):
            return
        build, journal = server.build, server.build.journal if server.build else None
        fields: Json = {"wish": None, "fault": _SKIPPED, "unannounced": "server.error"}
        if build and journal and build.error is None and not journal.is_skipped:
            fields = {
                "wish": None,
                "build": replace(build, journal=replace(journal, is_skipped=True)),
            }
        elif build or server.leftover or server.is_doomed:
            fault = f"{_SKIPPED}, so these may be left in the cloud: {', '.join(_owned(server))}"
            LOG.warning("%s: %s", server.id, fault)
            fields |= {"fault": fault, "build": None, "leftover": None, "sent": None}
            if not (build or server.leftover):
                self._forget(tx, replace(server, wish=None))
                return
        elif not server.wish:
            fields = {}
        tx.update(self._servers, server, **fields)
        self.queue(tx, server.id)


def _unmade(remaining: Iterable[Move], journal: Journal) -> list[Move]:
    return [move for move in remaining if move.key not in journal.made]


def _owned(server: Server) -> list[str]:
    """The ids, or else the marks, of what the task was to remove."""
    if leftover := server.leftover:
        return [each for each in (leftover.instance_id, *leftover.port_ids) if each]
    ids = [
        [each.id, *(nic.port_id for nic in each.nics if nic.is_owned)]
        for each in server.incarnations
    ]
    return [each for each in ids[-1] if len(ids) == 1 or each not in ids[0]] if ids else []


def _send(api: Api, move: Move, secrets: Collection[str]) -> None:
    for request in move.requests:
        try:
            with masking(secrets):  # Nova quotes a value that it refuses
                api.send(request)
            return
        except Refused as error:
            if request.method == "DELETE" and error.status == 404:
                return
            if error.kind != "IpAddressGenerationFailure" or request is move.requests[-1]:
                raise


def _fail(error: Exception) -> NoReturn:
    raise error
