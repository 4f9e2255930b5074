"""Records and reads the reasons for decisions about instances."""

import itertools
from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from moorage.db import history
from moorage.db.transaction import Transaction
from moorage.records import Json
from moorage_rpc.exceptions import DecisionNotFound

EVENT = "scheduler.select_destinations"
KIND = "instance"  # of the notes in the history
MOST_FOUND = 1000


def record_refusal(tx: Transaction, uuids: Sequence[str], why: Json) -> None:
    """Keeps the reason and sends the event, although the request's changes are undone."""

    def record() -> None:
        cause = {"reason": why["reason"], "filter": why.get("filter")}
        tx.notify(f"{EVENT}.error", {"instance_uuids": uuids, **cause})
        for uuid in uuids:
            tx.note(KIND, uuid, why)

    tx.even_if_refused(record)


def about(connection: sa.Connection, uuid: str) -> list[Json]:
    if notes := history.notes(connection, KIND, uuid):
        return notes
    raise DecisionNotFound(f"None of the last {history.DECISIONS_KEPT:,} decisions is about {uuid}")


def find(
    connection: sa.Connection,
    instance_uuids: Sequence[str] | None = None,
    request_id: str | None = None,
    only_refusals: bool = False,
    since: float = 0,
    limit: int = MOST_FOUND,
) -> list[Json]:
    """Returns the newest decisions that meet all the conditions, oldest first."""
    # The texts spare decoding the notes that cannot match.
    texts = ['"reason":'] if only_refusals else []
    if request_id is not None:
        texts.append(f'request_id":{msgspec.json.encode(request_id).decode()}')
    found = (
        note | {"instance_uuid": uuid}
        for uuid, note in history.newest_notes(connection, KIND, instance_uuids, texts)
        if note["at"] >= since
        and (not only_refusals or "reason" in note)
        and (
            request_id is None or request_id in (note["request_id"], note.get("global_request_id"))
        )
    )
    return list(itertools.islice(found, limit))[::-1]
