"""Nova's scheduler RPC 4.5, as endpoints for a stock oslo.messaging server."""

import time
from collections.abc import Callable
from typing import Any, cast

import oslo_messaging
from oslo_log import log

from moorage.db.store import DatabaseUnavailable, Store, retried_on_conflict
from moorage.instances.decisions import EVENT
from moorage.openstack.nova import objects
from moorage.openstack.nova.offers import PLACEMENT
from moorage.openstack.nova.ranking import FilteredOut
from moorage.openstack.nova.scheduler import TOPIC, NovaScheduler
from moorage.openstack.nova.spec import read_spec
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest, MoorageError
from moorage_rpc.text import mask_urls

LOG = log.getLogger(__name__)


class SchedulerEndpoint:
    """The RPC methods of nova-scheduler."""

    target = oslo_messaging.Target(version="4.5")

    def __init__(
        self,
        scheduler: NovaScheduler,
        store: Store,
        on_answer: Callable[[str, float], None] = lambda outcome, seconds: None,
    ) -> None:
        self._scheduler, self._state, self._store = scheduler, scheduler.state, store
        self._on_answer = on_answer

    def select_destinations(
        self,
        context: Json,
        spec_obj: Any = None,
        instance_uuids: list[str] | None = None,
        return_objects: bool = False,
        return_alternates: bool = False,
        **older_arguments: Any,
    ) -> list[list[Json]]:
        request_id = context.get("global_request_id") or context.get("request_id")
        uuids, began = instance_uuids or [], time.monotonic()
        try:
            if not (return_objects and uuids):
                raise InvalidRequest("moorage serves select_destinations as of scheduler RPC 4.5")
            selection = self._scheduler.selection(
                read_spec(spec_obj), request_id, context.get("user_id")
            )
            alternates = self._scheduler.policy.max_attempts - 1 if return_alternates else 0
            answer = selection.claim(uuids, alternates)
        except Exception as error:
            self._record_refusal(request_id, uuids, error)
            self._on_answer("NoValidHost", time.monotonic() - began)
            raise _for_tenants(error) from None
        places = [{"host": c.node.host, "nodename": c.node.nodename} for c in selection.choices]
        notes = {choice.instance_uuid: choice.why for choice in selection.choices}
        self._record(request_id, "end", {"destinations": places}, notes)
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

    def _record_refusal(self, request_id: str | None, uuids: list[str], error: Exception) -> None:
        if isinstance(error, MoorageError):
            LOG.warning("%s select_destinations refused: %s", request_id, error)
            reason = str(error)
        else:
            LOG.error("%s select_destinations failed", request_id, exc_info=error)
            reason = mask_urls(f"moorage failed with {type(error).__name__}: {error}")
        last_filter = error.last_filter if isinstance(error, FilteredOut) else None
        why = {"reason": reason, "filter": last_filter}
        self._record(request_id, "error", why, {str(uuid): why for uuid in uuids})

    def _record(
        self, request_id: str | None, outcome: str, payload: Json, notes: dict[str, Json]
    ) -> None:
        @retried_on_conflict
        def write() -> None:
            with self._store.writing() as tx:
                tx.request_id = request_id
                tx.notify(f"{EVENT}.{outcome}", {"instance_uuids": list(notes), **payload})
                for uuid, why in notes.items():
                    tx.note("instance", uuid, why)

        # Placement already has the claim, so a failure of moorage's database must not stop a boot.
        try:
            write()
        except DatabaseUnavailable as error:
            LOG.warning("%s The decision is not recorded: %s", request_id, error)
        except Exception:
            LOG.exception("%s The decision is not recorded", request_id)


def _for_tenants(error: Exception) -> Exception:
    """Converts an error to Nova's refusal, with no cause or traceback: tenants can read it."""
    is_filtered = isinstance(error, FilteredOut) and error.last_filter != PLACEMENT
    expected = oslo_messaging.ExpectedException()
    expected.exc_info = objects.NoValidHost, objects.NoValidHost(is_filtered), None
    return cast(Exception, expected)


class BaseEndpoint:
    """The `ping` that every Nova service answers."""

    target = oslo_messaging.Target(namespace="baseapi", version="1.1")

    def ping(self, context: Json, arg: Any) -> Json:
        return {"service": TOPIC, "arg": arg}
