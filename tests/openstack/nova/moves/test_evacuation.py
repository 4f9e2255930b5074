"""The last look at one of Nova's servers before it is evacuated."""

import pytest

from moorage.planning.goals import Goal
from moorage.plans.backend import Order


@pytest.mark.parametrize(
    ("task_state", "migration", "is_evacuated"),
    [
        ("rebuilding", "done", True),
        (None, "accepted", True),
        ("rebuilding", "accepted", False),
        ("rebuild_spawning", "pre-migrating", False),
        ("deleting", "done", False),
    ],
)
def test_a_server_that_is_being_evacuated_or_deleted_is_left_alone(
    nova, task_state, migration, is_evacuated
):
    nova.add_server("vm", "compute-1")
    nova.backend.watch.dead_hosts = lambda: {"compute-1"}
    proposal = nova.backend.propose(Order(Goal("drain", hosts=("compute-1",)), 1, {}, True))
    nova.change("instances", "uuid", "vm", task_state=task_state)
    record = {"uuid": "other", "instance_uuid": "vm", "migration_type": "evacuation"}
    nova.migrations.append(record | {"status": migration})
    steps = nova.app.components.steps
    with nova.app.store.writing() as tx:
        steps.add(tx, "evacuation/compute-1", proposal, is_evacuation=True)
        steps.begin(tx, *steps.of("evacuation/compute-1"), "its host is dead")
    nova.app.settle(1)
    assert nova.actions == [("vm", "evacuate", {"host": "compute-2"})] * is_evacuated
