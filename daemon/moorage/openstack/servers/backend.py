"""The back end `openstack`: instances in Nova, and their ports in Neutron.

Each step reads the cloud, works out the calls that remain, records the first, and then sends it.
"""

import functools
from collections.abc import Collection, Generator, Iterable
from typing import Any, NoReturn

from msgspec.structs import replace
from oslo_config import cfg
from oslo_log import log

from moorage.db.transaction import Transaction
from moorage.masking import masked, masking
from moorage.networks.ipam import Networks
from moorage.openstack.servers import calls, validation
from moorage.openstack.servers.api import Api, Crashed, Outdated, Refused
from moorage.openstack.servers.build_inputs import read_inputs
from moorage.openstack.servers.calls import ApiCall
from moorage.openstack.servers.observed import Observed, observe, with_observed_ids
from moorage.openstack.servers.planning import plan_build
from moorage.queues.queues import Work
from moorage.queues.records import Wait
from moorage.servers.backend import SKIPPED, ServerRun, Step
from moorage.servers.diff import PortStep, plan_ports, recorded_ports
from moorage.servers.journal import Journal, SentCall
from moorage.servers.records import Build, DesiredServer, Leftover, Server, ServerInstance
from moorage.servers.spec import ServerSpec
from moorage.servers.validation import check_reservations
from moorage_rpc.exceptions import CloudRefused, CloudUnreachable, MoorageError

LOG = log.getLogger(__name__)

_CRASHES_THAT_REFUSE = 3  # Nova keeps answering 500 when a hypervisor cannot attach a port


class OpenStackBackend:
    """See `servers.backend.Backend`."""

    name, is_external = "openstack", True

    def __init__(self, api: Api, conf: cfg.ConfigOpts, networks: Networks) -> None:
        self._api, self._options, self._networks = api, conf.openstack, networks

    def validate(self, spec: ServerSpec, server: Server | None) -> DesiredServer:
        validation.check_spec(spec)
        old = server.current if server and not server.is_deleting else None
        desired = validation.with_known_ids(spec, old)
        check_reservations(desired, server, self._networks)
        return desired

    def accept(self, tx: Transaction, desired: DesiredServer) -> None:
        """Does nothing: the networks are Neutron's."""

    def resizes(self, old: ServerInstance, spec: ServerSpec) -> bool:
        return False

    def plan_ports(self, old: ServerInstance | None, desired: DesiredServer) -> list[PortStep]:
        nics = old.nics if old else ()
        return plan_ports(nics, recorded_ports(nics, desired), desired)

    def begin(self, run: ServerRun, desired: DesiredServer) -> Step:
        server, build, fault = run.server, None, None
        try:
            inputs = yield functools.partial(read_inputs, self._api, server, desired.spec)
            check_reservations(inputs.desired, server, self._networks)
            build = plan_build(server.current, inputs, server.next_instance_id)
        except CloudUnreachable:
            raise
        except MoorageError as error:
            fault = masked(str(error), server.secrets)
        # A later request or a deletion may have come while the cloud was being read.
        if run.server.desired == desired and not run.server.is_deleting:
            if build:
                run.start_build(build)
            else:
                run.fail(fault, desired=None)
        return None

    def build(self, run: ServerRun, build: Build) -> Step:
        build, journal, observed = yield from self._observe_build(run)
        old = run.server.current
        remaining = _unapplied(calls.to_build(build.instance, old, journal, observed), journal)
        if not remaining:
            run.succeed(build.instance, _leftover(old, build.instance))
            return None
        try:
            # A rollback could not undo a call that has yet to take effect.
            if wait := self._wait_for_sent(run, remaining):
                return wait
            if journal.is_skipped:
                raise CloudRefused(SKIPPED)
            # Not while Nova builds: it may not know yet which ports it must leave undeleted.
            if run.server.is_deleting and remaining[0].requests:
                raise CloudRefused("The server was deleted meanwhile")
            return (yield from self._make_call(run, remaining[0]))
        except CloudRefused as error:
            journal = replace(journal, applied_edits=())
            run.change(build=replace(build, error=str(error), journal=journal), sent=None)
            return None

    def recover(self, run: ServerRun, build: Build) -> Step:
        build, journal, observed = yield from self._observe_build(run)
        undo = calls.to_roll_back(build.instance, run.server, journal, observed)
        if remaining := _unapplied(undo, journal):
            return (yield from self._call_or_fail(run, remaining))
        run.fail(build.error, build=None, sent=None)
        return None

    def remove_leftover(self, run: ServerRun, leftover: Leftover) -> Step:
        observed = yield functools.partial(observe, self._api, run.server)
        if remaining := list(calls.to_remove(leftover, observed)):
            return (yield from self._call_or_fail(run, remaining))
        run.change(leftover=None, sent=None)
        return None

    def delete(self, run: ServerRun) -> Step:
        if instance := run.server.current:
            observed = yield functools.partial(observe, self._api, run.server)
            if remaining := list(calls.to_delete(instance, observed)):
                return (yield from self._call_or_fail(run, remaining))
        run.forget()
        return None

    def skip(self, run: ServerRun) -> bool:
        """Has a build rolled back. Abandons a rollback or a removal, and names what may be left."""
        server, build = run.server, run.server.build
        run.change(desired=None)
        if build and build.journal and build.error is None and not build.journal.is_skipped:
            run.change(build=replace(build, journal=replace(build.journal, is_skipped=True)))
        elif build or server.leftover or server.is_deleting:
            fault = f"{SKIPPED}, so these may be left in the cloud: {', '.join(_unremoved(server))}"
            LOG.warning("%s: %s", server.id, fault)
            if not (build or server.leftover):
                run.forget()
                return False
            run.fail(fault, build=None, leftover=None, sent=None)
        elif server.desired:
            run.fail(SKIPPED)
        return True

    def _observe_build(
        self, run: ServerRun
    ) -> Generator[Work, Any, tuple[Build, Journal, Observed]]:
        observed = yield functools.partial(observe, self._api, run.server)
        recorded = run.server.build
        assert recorded is not None
        if (build := with_observed_ids(recorded, observed)) != recorded:
            run.change(build=build)
        return build, build.journal or Journal(), observed

    def _call_or_fail(self, run: ServerRun, remaining: list[ApiCall]) -> Step:
        """Makes the next call of a step that has no rollback. A refusal has the task retried."""
        try:
            wait = self._wait_for_sent(run, remaining)
            return wait or (yield from self._make_call(run, remaining[0]))
        except CloudRefused as error:
            run.change(sent=None)
            yield functools.partial(_raise, error)  # raising here would undo that change
            return None

    def _wait_for_sent(self, run: ServerRun, remaining: list[ApiCall]) -> Wait | None:
        """Waits if the last call that was sent has not shown its effect yet."""
        if sent := run.server.sent:
            for call in remaining:
                if call.key == sent.key and call.requests:
                    return self._wait(run, call, sent)
        return None

    def _wait(self, run: ServerRun, call: ApiCall, sent: SentCall) -> Wait | None:
        if run.tx.now < sent.until:
            doubt = "" if sent.is_accepted else ", which got no answer and may yet take effect"
            return Wait(f"the call to {call}{doubt}", self._options.poll_interval)
        if sent.is_accepted:
            raise CloudRefused(f"Could not {call} within {self._options.build_timeout:g} s")
        return None

    def _make_call(self, run: ServerRun, call: ApiCall) -> Step:
        if call.failure:
            raise CloudRefused(f"Could not {call}: {masked(call.failure, run.server.secrets)}")
        sent = run.server.sent if run.server.sent and run.server.sent.key == call.key else None
        if not call.requests:
            if not sent:
                run.change(sent=(sent := self._accepted(run, call)))
            self._wait(run, call, sent)  # it raises once the time is up
            return Wait("Nova, which is working on the server", self._options.poll_interval)
        tries = sent.tries + 1 if sent else 1
        run.change(sent=SentCall(call.key, run.tx.now + self._options.settle_time, tries))
        try:
            yield functools.partial(_send, self._api, call, run.server.secrets)
        except Outdated:
            run.change(sent=None)
            reason = f"a new reading of the cloud before it can {call}"
            return Wait(reason, self._options.poll_interval)
        except (Refused, Crashed) as error:
            if isinstance(error, Crashed) and tries < _CRASHES_THAT_REFUSE:
                raise
            raise CloudRefused(f"Could not {call}: {error}") from None
        if call.is_edit and (build := run.server.build) and build.journal:
            journal = replace(build.journal, applied_edits=(*build.journal.applied_edits, call.key))
            run.change(build=replace(build, journal=journal), sent=None)
        else:
            run.change(sent=self._accepted(run, call))
        return None

    def _accepted(self, run: ServerRun, call: ApiCall) -> SentCall:
        return SentCall(call.key, run.tx.now + self._options.build_timeout, is_accepted=True)


def _unapplied(remaining: Iterable[ApiCall], journal: Journal) -> list[ApiCall]:
    return [call for call in remaining if call.key not in journal.applied_edits]


def _leftover(old: ServerInstance | None, new: ServerInstance) -> Leftover | None:
    """Gives what the old instance owns and the new one does not use."""
    if not old:
        return None
    kept = {nic.port_id for nic in new.nics}
    gone = tuple(nic.port_id for nic in old.nics if nic.is_owned and nic.port_id not in kept)
    replaced = "" if old.id == new.id else old.id
    return Leftover(replaced, old.host, gone) if replaced or gone else None


def _unremoved(server: Server) -> list[str]:
    """Gives the ids, or else the marks, of what the task was about to remove."""
    if leftover := server.leftover:
        return [each for each in (leftover.instance_id, *leftover.port_ids) if each]
    ids = [[i.id, *(nic.port_id for nic in i.nics if nic.is_owned)] for i in server.instances]
    return [each for each in ids[-1] if len(ids) == 1 or each not in ids[0]] if ids else []


def _send(api: Api, call: ApiCall, secrets: Collection[str]) -> None:
    for request in call.requests:
        try:
            with masking(secrets):  # Nova quotes a value that it refuses
                api.send(request)
            return
        except Refused as error:
            if request.method == "DELETE" and error.status == 404:
                return
            if error.kind != "IpAddressGenerationFailure" or request is call.requests[-1]:
                raise


def _raise(error: Exception) -> NoReturn:
    raise error
