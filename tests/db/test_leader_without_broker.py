"""A leader that reaches the database but not the broker can send nothing and judge nobody."""

import pytest

from moorage.db.leadership import LEASE_SECONDS, Membership
from moorage.db.transaction import Transaction

SESSION = object()

CASES = {
    "a blip": (LEASE_SECONDS - 2, SESSION, "first"),
    "cut off alone": (LEASE_SECONDS + 2, SESSION, "second"),
    "the broker is away for all": (LEASE_SECONDS + 2, None, "first"),
}


@pytest.mark.parametrize(("seconds", "others_session", "leader"), CASES.values(), ids=CASES)
def test_the_lease_goes_to_a_daemon_that_reaches_the_broker(app, seconds, others_session, leader):
    app.store.database.is_shared = True
    first, second = (Membership(app.store, name, name) for name in ("first", "second"))
    first.records = second.records
    assert first.renew(Transaction(100, 1, 0), SESSION)
    for tick in range(1, int(seconds) + 1):
        tx = Transaction(100 + tick, 1 + tick, 0)
        first.renew(tx, None)
        second.renew(tx, others_session)
        for action in tx.on_committed:
            action()
    assert [each.id for each in first.records.all() if each.epoch] == [leader]
