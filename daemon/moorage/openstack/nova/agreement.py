"""Reports how often shadow mode has agreed with Nova."""

import collections
import dataclasses

import sqlalchemy as sa

from moorage.db import history
from moorage.records import Json

KIND = "shadow"


@dataclasses.dataclass
class Counts:
    """The instances that this daemon has compared since it started."""

    agreed: int = 0
    differed: int = 0


def report(connection: sa.Connection, since: float = 0) -> Json:
    """Sums up the stored comparisons of the requests that came since a time."""
    cases = [case for case in history.notes(connection, KIND, KIND) if case["at"] >= since]
    differences = [case for case in cases if case["difference"]]
    weighers = collections.Counter(filter(None, (case.get("weigher") for case in differences)))
    return {
        "compared": len(cases),
        "agreement": 1 - len(differences) / len(cases) if cases else None,
        "differences": differences,
        "weighers": dict(weighers.most_common()),
    }
