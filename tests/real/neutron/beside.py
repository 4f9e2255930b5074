"""A moorage-server beside a real Neutron."""

import contextlib

from moorage_rpc.client import Client
from moorage_rpc.exceptions import DaemonUnreachable
from tests.integration.programs import Daemon, cli_json, write_config
from tests.integration.rig import wait


class Beside:
    def __init__(self, neutron, folder, undo, **sections):
        own = {"enabled": True, "auth_type": "none", "endpoint_override": neutron.url}
        sections["neutron_scheduler"] = own | sections.get("neutron_scheduler", {})
        sections["DEFAULT"] = {"state_path": folder, "log_dir": folder} | sections.get(
            "DEFAULT", {}
        )
        self.config = write_config(folder / "moorage.conf", sections)
        self.client, self._undo = undo.enter_context(Client.from_config(self.config)), undo

    def start(self):
        """Returns once the daemon has read Neutron."""
        self.daemon = self._undo.enter_context(Daemon(self.config))

        def has_read():
            with contextlib.suppress(DaemonUnreachable):
                self.client.ping()
                return self.client.list_agents() and not self.tasks("neutron/")

        wait(has_read, 120)

    def tasks(self, prefix=""):
        queues = self.client.list_queues()
        return [t for queue in queues if queue["name"].startswith(prefix) for t in queue["tasks"]]

    def ask(self, *words):
        return cli_json("--config-file", self.config, *words)
