"""Records the decisions about Nova's requests in moorage's database, after they are answered."""

import contextlib
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from oslo_log import log

from moorage.db import history
from moorage.db.store import DatabaseUnavailable, Store
from moorage.instances.decisions import EVENT, KIND
from moorage.openstack.nova.backlog import Backlog
from moorage.openstack.nova.spec import NovaSpec
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError
from moorage_rpc.text import mask_urls

LOG = log.getLogger(__name__)

_MOST_WAITING = 10_000
_BATCH_SIZE = 200


class _Note(NamedTuple):
    kind: str
    subject: str
    record: Json
    error_event: Json | None


def facts_of(
    spec: NovaSpec | None, request_id: str | None, global_request_id: str | None = None
) -> Json:
    """Returns what each decision about a request says of it. An unreadable one has no `spec`."""
    facts: Json = {"at": time.time(), "request_id": request_id}
    if global_request_id:
        facts["global_request_id"] = global_request_id
    if spec:
        facts["operation"] = spec.operation
        facts |= {"flavor": spec.flavor.name, "project_id": spec.project_id}
    return facts


def reason_of(error: Exception) -> str:
    """Says why an error has left a request without a host."""
    if isinstance(error, MoorageError):
        return str(error)
    return mask_urls(f"moorage failed with {type(error).__name__}: {error}")


class Recorder:
    """Takes notes at once, and stores them from a thread. Claims are safe in Placement anyway."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.backlog = Backlog(
            "records of Nova's requests", _MOST_WAITING, self._write, _BATCH_SIZE
        )
        self._has_database = False
        self._tried: tuple[_Note, Json] | None = None  # the last note and row of the last try

    def note(self, kind: str, subject: str, record: Json) -> None:
        self.backlog.add(_Note(kind, subject, record, None))

    def note_decision(self, uuid: str, facts: Json, why: Json) -> None:
        self.note(KIND, uuid, facts | why)

    def note_refusal(self, uuids: Sequence[str], facts: Json, why: Json) -> None:
        """Notes the refusal for each instance, and sends one event for all."""
        event = {"instance_uuids": list(uuids), "reason": why["reason"], "filter": why["filter"]}
        for number, uuid in enumerate(uuids):
            self.backlog.add(_Note(KIND, uuid, facts | why, None if number else event))

    def run(self, stop: threading.Event) -> None:
        """Stores notes as they come. It starts once the database's schema has been checked."""
        self._has_database = True
        self.backlog.run(stop)

    def finish(self) -> None:
        """Makes one try at storing what is left, when the daemon stops."""
        if self._has_database:
            with contextlib.suppress(DatabaseUnavailable):
                self.backlog.flush()
        if left := len(self.backlog):
            LOG.warning("%d records of Nova's requests are lost, as the database is away", left)

    def _write(self, notes: Sequence[_Note]) -> None:
        with self._store.writing() as tx:
            if self._has_landed(notes):
                return
            for note in notes:
                tx.request_id = note.record["request_id"]
                if note.error_event:
                    tx.notify(f"{EVENT}.error", note.error_event)
                tx.note(note.kind, note.subject, note.record)
            self._tried = notes[-1], tx.rows[-1][1]

    def _has_landed(self, notes: Sequence[_Note]) -> bool:
        """Says whether an earlier try stored these notes, although its commit seemed to fail."""
        if self._tried is None or self._tried[0] is not notes[-1]:
            return False
        return history.has_row(self._store.database.connection, self._tried[1])
