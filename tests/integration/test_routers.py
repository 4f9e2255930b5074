"""Failover and maintenance under a real daemon, with its own clock."""

import signal
import time

from tests.integration.programs import cli
from tests.integration.rig import repeating, wait

QUICK = {"agent_down_time": 3}


def populate(cloud):
    for name in ("net-1", "net-2", "net-3"):
        cloud.agent(name)
    cloud.routers(6)
    return cloud.routers_on("net-1")


def test_routers_stay_until_the_fence_succeeds(start, tmp_path):
    hook = tmp_path / "hooks/fence"
    hook.parent.mkdir()
    hook.write_text(f"""#!/bin/sh
[ "$1" = --config ] && exec echo '{{"configVersion": "v1", "beforeFailover": 10}}'
grep -q net-1 "$BINDING_CONTEXT_PATH" && test -e {tmp_path}/switched-off
""")
    hook.chmod(0o755)
    cloud = start(
        DEFAULT=QUICK,
        modules={"global_hooks_dir": hook.parent},
        queues={"retry_initial": 0.3, "retry_max": 1},
    )
    routers = populate(cloud)
    cloud.silence("net-1")
    wait(lambda: len(cloud.events("task.failed")) >= 2)
    assert cloud.routers_on("net-1") == routers
    (tmp_path / "switched-off").touch()
    wait(lambda: not cloud.routers_on("net-1"))


def test_a_returning_agent_is_told_what_it_lost(start):
    cloud = start(DEFAULT=QUICK)
    lost, state = populate(cloud), cloud.beating["net-1"]

    def removals():
        casts = cloud.told("net-1", "router_removed_from_agent")
        return sorted(cast["payload"]["router_id"] for cast in casts)

    cloud.silence("net-1")
    wait(lambda: removals() == sorted(lost))
    assert cloud.call("report_state", agent_state=state) == "revived"
    wait(lambda: removals() == sorted([*lost, *lost]))


def test_the_command_drains_an_agent_and_says_why_a_router_moved(start):
    cloud = start()
    router = min(populate(cloud))
    config = "--config-file", cloud.config
    drained = cli(*config, "agent", "drain", "net-1", "--rate", "4", "--wait")
    assert drained.returncode == 0, drained.stderr
    assert router in drained.stdout
    assert not cloud.routers_on("net-1")
    why = cli(*config, "router", "why", router).stdout
    assert f"{router} is on net-2." in why
    assert "is closed to new routers" in why
    assert "drain" in why


def test_a_lone_daemon_that_keeps_freezing_fails_over_the_dead_agent_and_no_other(start):
    cloud = start(DEFAULT={"agent_down_time": 5})
    populate(cloud)
    [daemon] = cloud.daemons

    def freeze():
        daemon.send_signal(signal.SIGSTOP)
        time.sleep(4)
        daemon.send_signal(signal.SIGCONT)

    cloud.silence("net-1")
    with repeating(freeze, pause=3):
        wait(lambda: cloud.events("router.unbound"), 60)
    assert [event["host"] for event in cloud.events("agent.down")] == ["net-1"]
