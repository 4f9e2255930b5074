"""The agent runs a migration at most once, and claims no outcome that it does not know."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import oslo_messaging
import pytest

from moorage_rpc.agent.endpoints import ComputeEndpoint
from moorage_rpc.agent.executables import Executables
from moorage_rpc.agent.migrations import Migrations
from moorage_rpc.exceptions import ExecutableFailed, OutcomeUnknown
from tests.integration.programs import write_tree


@contextlib.contextmanager
def agent(folder, script, timeout=30):
    """Gives the endpoint of an agent whose executable notes each record and then runs `script`."""
    write_tree(folder, {"migrate": f'#!/bin/sh\ncat "$1" >> runs; echo >> runs\n{script}\n'})
    actions = "migrate_instance", "evacuate_instance"
    executables = Executables(
        dict.fromkeys(actions, folder / "migrate"), dict.fromkeys(actions, timeout)
    )
    with contextlib.closing(Migrations(executables, folder, "a")) as migrations:
        yield ComputeEndpoint(executables, migrations)


def migrate(endpoint, move_id="m1", target="b"):
    """Gives the error that the daemon would get, or None."""
    try:
        endpoint.migrate_instance({}, {"uuid": "vm", "host": "a", "move_id": move_id}, target)
    except oslo_messaging.ExpectedException as wrapper:
        return wrapper.exc_info[1]
    return None


def runs(folder):
    return [json.loads(line) for line in (folder / "runs").read_text().splitlines()]


ENDINGS = {
    "success": ("exit 0", 30, type(None), "None"),
    "failure": ("echo no route >&2; exit 1", 30, ExecutableFailed, "no route"),
    "killed": ("kill -9 $$", 30, OutcomeUnknown, "status -9"),
    "its command is killed": ("sh -c 'kill -9 $$'; exit $?", 30, OutcomeUnknown, "status 137"),
    "cannot tell": ("exit 255", 30, OutcomeUnknown, "status 255"),
    "timeout": ("sleep 60", 0.5, OutcomeUnknown, "timed out"),
}


@pytest.mark.parametrize(("script", "timeout", "kind", "words"), ENDINGS.values(), ids=ENDINGS)
def test_a_repeat_gets_the_first_answer_even_after_a_restart(
    tmp_path, script, timeout, kind, words
):
    with agent(tmp_path, script, timeout) as endpoint:
        answers = [migrate(endpoint), migrate(endpoint)]
    with agent(tmp_path, "exit 2") as endpoint:
        answers.append(migrate(endpoint))
    assert [(type(each), words in str(each)) for each in answers] == [(kind, True)] * 3
    assert len(runs(tmp_path)) == 1


def test_repeats_join_a_migration_that_is_under_way(tmp_path):
    with agent(tmp_path, "sleep 0.2; touch ended") as endpoint, ThreadPoolExecutor() as pool:
        answers = pool.map(lambda _: (migrate(endpoint), (tmp_path / "ended").exists()), range(4))
        assert list(answers) == [(None, True)] * 4
    assert len(runs(tmp_path)) == 1


def test_a_later_move_runs_and_a_late_repeat_of_the_earlier_one_does_not(tmp_path):
    with agent(tmp_path, "") as endpoint:
        for move_id, target in [("m1", "a"), ("m2", "b"), ("m1", "a")]:
            assert migrate(endpoint, move_id, target) is None
    assert runs(tmp_path) == [
        {"id": "vm", "uuid": "vm", "host": "a", "move_id": "m1", "target": "a"},
        {"id": "vm", "uuid": "vm", "host": "a", "move_id": "m2", "target": "b"},
    ]


def test_an_executable_that_cannot_start_has_moved_nothing(tmp_path):
    with agent(tmp_path, "") as endpoint:
        (tmp_path / "migrate").unlink()
        assert type(migrate(endpoint)) is ExecutableFailed


def test_an_agent_without_the_executable_claims_no_outcome():
    assert type(migrate(ComputeEndpoint(Executables({}, {}), None))) is OutcomeUnknown


def test_a_rebuild_runs_once_and_nothing_is_forgotten_without_an_executable(tmp_path):
    with agent(tmp_path, "") as endpoint:
        for _ in range(2):
            endpoint.evacuate_instance({}, {"uuid": "vm", "host": "a", "move_id": "m1"})
        with pytest.raises(oslo_messaging.ExpectedException) as wrapper:
            endpoint.forget_instance({}, "vm")
    assert [each["id"] for each in runs(tmp_path)] == ["vm"]
    assert "no executable for forget_instance" in str(wrapper.value.exc_info[1])
