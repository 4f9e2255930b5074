"""A cloud whose stock clients, servers and listeners share the daemon's messaging options."""

import json
import os
import subprocess

import oslo_messaging
from oslo_config import cfg

from moorage_rpc.config import new_config, read_config
from moorage_rpc.transport import get_rpc_transport
from tests import ROOT
from tests.harness import request
from tests.integration import rig
from tests.integration.peers import L3Agent, Listener
from tests.integration.programs import started, write_config
from tests.integration.rig import running, wait

PLACED = "scheduler.select_destinations.end"
EXAMPLES = ROOT / "etc/agent"


class StockCloud(rig.Cloud):
    """Its clients read the daemon's own file, and no tap declares anything before they do.

    Unless `is_stock`, its RPC client has moorage's own driver.
    """

    def __init__(self, folder, url, client_url=None, is_stock=True, **sections):
        self._client_url, self._is_stock = client_url, is_stock
        super().__init__(folder, url, **sections)

    def _connect(self):
        self.conf = cfg.ConfigOpts()
        self.conf(["--config-file", str(self.config)])
        if self._is_stock:
            self.transport = oslo_messaging.get_rpc_transport(self.conf, self._client_url)
        else:
            own = read_config(new_config(), [f"--config-file={self.config}"])
            self.transport = get_rpc_transport(own)
        self.cleanups.callback(self.transport.cleanup)
        target = oslo_messaging.Target("moorage", "moorage", version="1.0")
        self.client = oslo_messaging.get_rpc_client(self.transport, target, timeout=30)

    def _record(self):
        """A stock listener does that here."""

    def listen(self, topic="notifications", url=None):
        self.queues |= {f"{topic}.info", f"{topic}.error"}
        listener, target = Listener(), oslo_messaging.Target("moorage", topic)
        transport = oslo_messaging.get_notification_transport(self.conf, url or self._client_url)
        self.cleanups.callback(transport.cleanup)
        stock = oslo_messaging.get_notification_listener(transport, [target], [listener])
        self.cleanups.enter_context(running(stock))
        return listener

    def run_agent(self, name):
        """Starts a moorage-agent for routers. Gives a function that lists those that it has."""
        self.queues |= {"l3_agent", f"l3_agent.{name}"}
        records = self.folder / f"records-{name}"
        scripts = {
            "apply_router": EXAMPLES / "keep-record",
            "remove_router": EXAMPLES / "drop-record",
        }
        sections = {"DEFAULT": {"host": name}, "moorage_agent": {"report_interval": 1, **scripts}}
        files = self.config, write_config(self.folder / f"{name}.conf", sections)
        words = [f"--config-file={file}" for file in files]
        environment = os.environ | {"RECORDS": str(records)}
        self.cleanups.enter_context(started("moorage-agent", *words, env=environment))
        wait(lambda: name in [agent["host"] for agent in self.call("list_agents")])
        return lambda: {path.stem for path in records.glob("*")}

    def follow(self, event_type):
        """Starts `moorage events`. Gives a function that waits for its first event's payload."""
        words = "--config-file", self.config, "events", event_type, "--count=1", "-f", "json"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = self.cleanups.enter_context(started("moorage", *words, **pipes))
        assert "Listening.\n" in command.stderr
        return lambda: json.loads(command.communicate(timeout=30)[0])["payload"]

    def log(self):
        return (self.folder / "daemon-0.log").read_text()

    def waiting(self, queue):
        with self.amqp.clone() as connection:
            return connection.channel().queue_declare(queue, passive=True).message_count


def placed(listener):
    return {event["instance_uuids"][0] for event in listener.events(PLACED)}


def do_the_main_job(cloud):
    listener, agent = cloud.listen(), L3Agent()
    cloud.serve("l3_agent", "net-1", agent)
    cloud.agent("net-1")
    cloud.cast("select_destinations", **request())
    assert wait(lambda: listener.events(PLACED))[0]["destinations"][0]["host"] == "only"
    routers = cloud.routers()
    wait(lambda: agent.added == routers)
    assert "options differ" not in cloud.log()
