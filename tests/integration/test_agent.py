"""The installed moorage-agent beside a real daemon, with a broker and without."""

import contextlib
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import oslo_messaging
import pytest

from moorage_rpc.client import Client
from moorage_rpc.config import new_config, read_config
from moorage_rpc.exceptions import DaemonUnreachable, ExecutableFailed, OutcomeUnknown
from moorage_rpc.transport import get_rpc_transport, transport_url
from tests import ROOT
from tests.harness import host
from tests.integration import rig
from tests.integration.programs import BIN, Daemon, cli, run, write_config, write_tree
from tests.integration.rig import wait

EXAMPLES = ROOT / "etc/agent"
KEEP, DROP = EXAMPLES / "keep-record", EXAMPLES / "drop-record"


class Site:
    def __init__(self, folder, shared, cleanups):
        self.folder, self.cleanups = folder, cleanups
        self.shared = {"host": "node-1", "state_path": folder, **shared}
        self.config = write_config(folder / "moorage.conf", {"DEFAULT": self.shared})
        conf = read_config(new_config(), [f"--config-file={self.config}"])
        self.transport = get_rpc_transport(conf)
        self.client = cleanups.enter_context(Client(self.transport, timeout=30))

    def start_daemon(self):
        def answers():
            with contextlib.suppress(DaemonUnreachable):
                return self.client.ping(1)

        daemon = self.cleanups.enter_context(Daemon(self.config))
        wait(answers, 60)
        return daemon

    def start_agent(self, **options):
        sections = {"DEFAULT": self.shared, "moorage_agent": {"report_interval": 0.2, **options}}
        config = write_config(self.folder / "agent.conf", sections)
        environment = {**os.environ, "RECORDS": str(self.folder / "records")}
        agent = subprocess.Popen([BIN / "moorage-agent", "--config-file", config], env=environment)
        self.cleanups.enter_context(agent)
        self.cleanups.callback(agent.kill)
        return agent

    def compute(self):
        target = oslo_messaging.Target("moorage", "moorage_compute", server="node-1")
        return oslo_messaging.get_rpc_client(self.transport, target, timeout=30)

    def records(self):
        return {path.stem for path in self.folder.glob("records/*")}


@pytest.fixture(params=["socket", "broker"])
def site(request, tmp_path):
    with contextlib.ExitStack() as cleanups:
        shared = {}
        if request.param == "broker":
            shared["transport_url"] = url = request.getfixturevalue("broker")
            cloud = cleanups.enter_context(contextlib.closing(rig.Cloud(tmp_path, url)))
            topics = ("l3_agent", "moorage_compute")
            cloud.queues |= {*topics, *(f"{topic}.node-1" for topic in topics)}
        yield Site(tmp_path, shared, cleanups)


def test_routers_follow_their_bindings_through_outages_and_restarts(site):
    agent = site.start_agent(apply_router=KEEP, remove_router=DROP)
    daemon = site.start_daemon()
    site.client.create_routers([{"id": name} for name in "abc"])
    wait(lambda: site.records() == set("abc"))

    daemon.terminate()
    daemon.wait()
    site.start_daemon()
    assert site.records() == set("abc")
    site.client.delete_router("a")
    wait(lambda: site.records() == set("bc"))

    agent.terminate()
    assert agent.wait(30) == 0
    site.client.delete_router("b")
    site.start_agent(apply_router=KEEP, remove_router=DROP)
    wait(lambda: site.records() == {"c"})


def test_compute_calls_take_turns_and_return_failures(site):
    build = '#!/bin/sh\nmkdir turn || exit 1\nsleep 0.1\ncp "$1" built\nrmdir turn\n'
    write_tree(site.folder, {"build": build, "fail": "#!/bin/sh\necho disk is busy >&2\nexit 3\n"})
    site.start_agent(build_instance=site.folder / "build", terminate_instance=site.folder / "fail")
    site.start_daemon()
    assert [agent["agent_type"] for agent in wait(site.client.list_agents)] == ["compute"]
    compute = site.compute()

    server = {"id": "s1", "name": "$(false); 'é'"}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: compute.call({}, "build_instance", server=server), range(4)))
    assert json.loads((site.folder / "built").read_text()) == server
    with pytest.raises(ExecutableFailed, match="status 3: disk is busy"):
        compute.call({}, "terminate_instance", server_id="s1")


def test_the_commands_resize_and_move_an_instance_through_the_agent(site):
    def moorage(line):
        return cli("--config-file", site.config, *line.split())

    def where():
        [instance] = site.client.list_instances()
        return instance["host"], instance["target"], instance["vcpus"]

    script = '#!/bin/sh\ncp "$1" asked\ntest ! -e broken\n'
    write_tree(site.folder, {"migrate": script, "broken": ""})
    site.start_agent(migrate_instance=site.folder / "migrate")
    site.start_daemon()
    wait(site.client.list_agents)
    site.client.update_inventory([host("node-1"), host("node-2")])
    assert moorage("instance place vm").returncode == 0

    failed = moorage("instance move vm --wait")
    assert (failed.returncode, where()) == (1, ("node-1", None, 1))
    assert "reverted" in failed.stderr

    (site.folder / "broken").unlink()
    for line, target in ("resize vm --vcpus 2", "node-1"), ("move vm", "node-2"):
        done = moorage(f"instance {line} --wait")
        assert (done.returncode, where()) == (0, (target, None, 2)), done.stderr
        asked = json.loads((site.folder / "asked").read_text())
        assert (asked["host"], asked["target"], asked["flavor"]["vcpus"]) == ("node-1", target, 2)
    used = {each["host"]: each["vcpus_used"] for each in site.client.list_hosts()}
    assert used == {"node-1": 0, "node-2": 2}
    assert site.client.audit() == []


def test_an_agent_that_died_during_a_migration_does_not_guess_the_outcome(site):
    write_tree(site.folder, {"migrate": "#!/bin/sh\necho ran >> runs\nkill -9 $PPID\n"})
    agent = site.start_agent(migrate_instance=site.folder / "migrate")
    site.start_daemon()
    [reported] = wait(site.client.list_agents)
    move = {"instance": {"uuid": "vm", "move_id": "m1"}, "target": "node-2"}
    site.compute().cast({}, "migrate_instance", **move)
    agent.wait(30)

    site.client.delete_agent(reported["id"])
    site.start_agent(migrate_instance=site.folder / "migrate")
    wait(site.client.list_agents)
    with pytest.raises(OutcomeUnknown, match="no record of how it ended"):
        site.compute().call({}, "migrate_instance", **move)
    assert (site.folder / "runs").read_text() == "ran\n"


def test_sigterm_lets_a_running_executable_finish(site):
    write_tree(site.folder, {"slow": "#!/bin/sh\ntouch began\nsleep 1\ntouch ended\n"})
    agent = site.start_agent(apply_router=site.folder / "slow")
    site.start_daemon()
    site.client.create_routers([{"id": "a"}])
    wait((site.folder / "began").exists)
    agent.terminate()
    assert agent.wait(30) == 0
    assert (site.folder / "ended").exists()


MISTAKES = {
    "unknown role": ({}, {"roles": "dhcp"}, "roles"),
    "no number": ({}, {"report_interval": "soon"}, "report_interval"),
    "no executable": ({}, {"apply_router": "absent"}, "apply_router"),
    "unknown transport": ({"transport_url": "pigeon:///"}, {}, "pigeon"),
}


@pytest.mark.parametrize(("shared", "own", "named"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gets_one_line(tmp_path, shared, own, named):
    sections = {"DEFAULT": {"state_path": tmp_path, **shared}, "moorage_agent": own}
    done = run("moorage-agent", "--config-file", write_config(tmp_path / "a.conf", sections))
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert named in line


@pytest.mark.parametrize("states_url", [False, True])
def test_a_server_on_the_socket_is_told_that_it_may_have_missed_casts(tmp_path, states_url):
    with contextlib.ExitStack() as cleanups:
        site, gaps = Site(tmp_path, {}, cleanups), []
        conf = read_config(new_config(), [f"--config-file={site.config}"])
        if states_url:
            conf.set_override("transport_url", transport_url(conf))
        transport = get_rpc_transport(conf, lambda: gaps.append("gap"))
        target = oslo_messaging.Target("moorage", "l3_agent", server="node-1")
        server = oslo_messaging.get_rpc_server(transport, target, [])
        server.start()
        cleanups.callback(server.wait)
        cleanups.callback(server.stop)
        assert gaps == []
        site.start_daemon()
        assert wait(lambda: gaps) == ["gap"]
