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
        steps.add(tx, "evacuation/compute-1", proposal, fenced_at=tx.now)
        steps.begin(tx, *steps.of("evacuation/compute-1"), "its host is dead")
    nova.app.settle(1)
    assert nova.actions == [("vm", "evacuate", {"host": "compute-2"})] * is_evacuated


def test_nova_is_not_asked_once_the_fence_is_a_down_time_old(nova):
    nova.add_server("vm", "compute-1")
    nova.backend.watch.dead_hosts = lambda: {"compute-1"}
    proposal = nova.backend.propose(Order(Goal("drain", hosts=("compute-1",)), 1, {}, True))
    steps, down_time = nova.app.components.steps, nova.backend.watch.down_time
    with nova.app.store.writing() as tx:
        steps.add(tx, "evacuation/compute-1", proposal, fenced_at=tx.now - down_time)
        steps.begin(tx, *steps.of("evacuation/compute-1"), "its host is dead")
    nova.app.settle(1)
    assert (nova.actions, steps.count("evacuation/compute-1", "refused")) == ([], 1)
