"""What the shadow has found so far."""

from moorage.db import history
from moorage.db.store import Store
from moorage.records import Json

KIND = "shadow"


def report(store: Store) -> Json:
    """The store must be held."""
    cases = history.notes(store.database.connection, KIND, KIND)
    differences = [case for case in cases if case["difference"]]
    agreement = 1 - len(differences) / len(cases) if cases else None
    return {"compared": len(cases), "agreement": agreement, "differences": differences}
