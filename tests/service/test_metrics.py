import pytest

from moorage.db.leadership import Term
from moorage.service.health import Health
from moorage.service.metrics import Metrics


def note_check(app, doubt=None):
    with app.store.writing() as tx:
        term = Term(app.membership, app.membership.renew(tx, session=None))
        term.note_check(tx, "heartbeats", 1, doubt)


def gauge(app, name):
    health = Health(app.membership, [], lambda: None)
    health.note_renewal()
    return Metrics(app.cloud, app.membership, health).registry.get_sample_value(name)


@pytest.mark.parametrize(("doubt", "value"), [(None, 0), ("probes are not coming through", 1)])
def test_a_check_that_can_declare_no_death_shows(app, doubt, value):
    note_check(app, doubt)
    assert gauge(app, "moorage_heartbeats_in_doubt") == value
