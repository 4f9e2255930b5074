"""Reports how often shadow mode has agreed with Nova."""

import dataclasses

from moorage.db import history
from moorage.db.store import Store
from moorage.records import Json

KIND = "shadow"


@dataclasses.dataclass
class Counts:
    """The instances that this daemon has compared since it started."""

    agreed: int = 0
    differed: int = 0


def report(store: Store) -> Json:
    """Sums up the stored comparisons. The caller must hold the store."""
    cases = history.notes(store.database.connection, KIND, KIND)
    differences = [case for case in cases if case["difference"]]
    agreement = 1 - len(differences) / len(cases) if cases else None
    return {"compared": len(cases), "agreement": agreement, "differences": differences}
