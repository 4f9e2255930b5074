"""Records and reads the reasons for decisions about instances."""

from collections.abc import Sequence

from moorage.db import history
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.records import Json
from moorage_rpc.exceptions import DecisionNotFound

EVENT = "scheduler.select_destinations"
KIND = "instance"  # of the notes in the history


def record_refusal(tx: Transaction, uuids: Sequence[str], why: Json) -> None:
    """Keeps the reason and sends the event, although the request's changes are undone."""

    def record() -> None:
        cause = {"reason": why["reason"], "filter": why.get("filter")}
        tx.notify(f"{EVENT}.error", {"instance_uuids": uuids, **cause})
        for uuid in uuids:
            tx.note(KIND, uuid, why)

    tx.even_if_refused(record)


def about(store: Store, uuid: str) -> list[Json]:
    if notes := history.notes(store.database.connection, KIND, uuid):
        return notes
    raise DecisionNotFound(f"None of the last {history.DECISIONS_KEPT:,} decisions is about {uuid}")
