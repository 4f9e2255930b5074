"""Nova's scheduler RPC 4.5, as endpoints for a stock oslo.messaging server."""

import time
from collections.abc import Callable
from typing import Any, cast

import oslo_messaging
from oslo_log import log

from moorage.openstack.nova import objects
from moorage.openstack.nova.notifications import Notifications
from moorage.openstack.nova.offers import PLACEMENT
from moorage.openstack.nova.ranking import FilteredOut
from moorage.openstack.nova.recorder import Recorder, facts_of, reason_of
from moorage.openstack.nova.scheduler import TOPIC, NovaScheduler
from moorage.openstack.nova.spec import NovaSpec, parse_spec
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest, MoorageError

LOG = log.getLogger(__name__)


class SchedulerEndpoint:
    """The RPC methods of nova-scheduler."""

    target = oslo_messaging.Target(version="4.5")

    def __init__(
        self,
        scheduler: NovaScheduler,
        recorder: Recorder,
        notifications: Notifications,
        on_answer: Callable[[str, float], None] = lambda outcome, seconds: None,
    ) -> None:
        self._scheduler, self._state, self._recorder = scheduler, scheduler.state, recorder
        self._notifications, self._on_answer = notifications, on_answer

    def select_destinations(
        self,
        context: Json,
        spec_obj: Any = None,
        instance_uuids: list[str] | None = None,
        return_objects: bool = False,
        return_alternates: bool = False,
        **older_arguments: Any,
    ) -> list[list[Json]]:
        ids = context.get("request_id"), context.get("global_request_id")
        uuids, began = instance_uuids or [], time.monotonic()
        spec: NovaSpec | None = None
        try:
            if not (return_objects and uuids):
                raise InvalidRequest("moorage serves select_destinations as of scheduler RPC 4.5")
            spec = parse_spec(spec_obj)
            selection = self._scheduler.selection(spec, ids[1] or ids[0], context.get("user_id"))
            alternates = self._scheduler.policy.max_attempts - 1 if return_alternates else 0
            answer = selection.claim(uuids, alternates)
        except Exception as error:
            self._note_refusal([*map(str, uuids)], facts_of(spec, *ids), error)
            if _had_candidates(error):
                self._notifications.note(context, spec_obj, selection)
            self._on_answer("NoValidHost", time.monotonic() - began)
            raise _for_tenants(error) from None
        facts = facts_of(spec, *ids)
        for choice in selection.choices:
            self._recorder.note_decision(choice.instance_uuid, facts, choice.why)
        places = [f"{each.instance_uuid} on {each.node.host}" for each in selection.choices]
        LOG.info("%s Placed %s", ids[0], _described(places, facts))
        self._notifications.note(context, spec_obj, selection)
        self._on_answer("ok", time.monotonic() - began)
        return answer

    def update_aggregates(self, context: Json, aggregates: Any) -> None:
        self._state.read_aggregates()

    def delete_aggregate(self, context: Json, aggregate: Any) -> None:
        self._state.read_aggregates()

    def update_instance_info(self, context: Json, host_name: str, instance_info: Any) -> None:
        """Does nothing: a request that depends on instances looks them up in the cells."""

    def sync_instance_info(self, context: Json, host_name: str, instance_uuids: list[str]) -> None:
        """Does nothing, for the same reason."""

    def delete_instance_info(self, context: Json, host_name: str, instance_uuid: str) -> None:
        self._scheduler.note_deletion(host_name)

    def _note_refusal(self, uuids: list[str], facts: Json, error: Exception) -> None:
        servers = _described(uuids, facts)
        if isinstance(error, MoorageError):
            LOG.warning("%s Refused %s: %s", facts["request_id"], servers, error)
        else:
            LOG.error("%s Failed to place %s", facts["request_id"], servers, exc_info=error)
        why: Json = {"reason": reason_of(error), "filter": None}
        if isinstance(error, FilteredOut):
            why |= {"filter": error.last_filter, "filters": list(error.steps)}
        self._recorder.note_refusal(uuids, facts, why)


def _described(servers: list[str], facts: Json) -> str:
    """Lists the servers for the log, with what is known of their request."""
    details = " ({operation}, flavor {flavor}, project {project_id})" if "flavor" in facts else ""
    return (", ".join(servers) or "a request") + details.format(**facts)


def _had_candidates(error: Exception) -> bool:
    """Says whether Placement offered hosts for a request that was then refused."""
    return isinstance(error, FilteredOut) and error.last_filter != PLACEMENT


def _for_tenants(error: Exception) -> Exception:
    """Converts an error to Nova's refusal, with no cause or traceback: tenants can read it."""
    expected = oslo_messaging.ExpectedException()
    expected.exc_info = objects.NoValidHost, objects.NoValidHost(_had_candidates(error)), None
    return cast(Exception, expected)


class BaseEndpoint:
    """The `ping` that every Nova service answers."""

    target = oslo_messaging.Target(namespace="baseapi", version="1.1")

    def ping(self, context: Json, arg: Any) -> Json:
        return {"service": TOPIC, "arg": arg}
