import datetime
import uuid as uuids

import pytest

from moorage.openstack.nova.moves.backend import NovaMoves
from tests.openstack.nova.captures import CELL
from tests.openstack.nova.view.conftest import View

_TYPES = {"os-migrateLive": "live-migration", "migrate": "migration", "evacuate": "evacuation"}


class Moving(View):
    """The fake cloud with Nova's API on the server of Placement. A test ends each move."""

    def __init__(self, cloud):
        cloud.restart(nova_moves={"enabled": True})
        super().__init__(cloud)
        self.app, self.backend = cloud.app, NovaMoves(cloud.conf, cloud.scheduler)
        self.backend.attach(self.app.components, self.additions)
        self.app.serve(self.additions)
        self.actions, self.migrations, self.action_answers = [], [], []
        as_placement = cloud.placement.answer
        cloud.placement.answer = lambda *call: self._answer(*call) or as_placement(*call)

    def row(self, table, **where):
        [(column, value)] = where.items()
        rows = self.cloud.scheduler.state.cells[CELL].database.rows(f"SELECT * FROM {table}")
        return next((row for row in rows if getattr(row, column) == value), None)

    def change(self, table, key, value, **columns):
        for column, new in columns.items():
            self.cloud.sql(
                CELL,
                f"UPDATE {table} SET {column} = {new!r} WHERE {key} = '{value}'".replace(
                    "None", "NULL"
                ),
            )

    def end_move(self, status, arrives=True):
        migration = self.migrations[-1]
        migration["status"] = status
        if arrives:
            target = migration["dest_compute"]
            self.change("instances", "uuid", migration["instance_uuid"], host=target, node=target)
        self.app.settle(5)

    def report(self, *hosts, ago=0):
        at = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=ago)
        for host in hosts:
            self.change("services", "host", host, last_seen_up=at.strftime("%Y-%m-%d %H:%M:%S.%f"))

    def _answer(self, method, path, parameters, body):
        query = dict(parameters)
        match method, path.strip("/").split("/"):
            case "GET", ["os-services"]:
                row = self.row("services", host=query["host"])
                found = row and {
                    "id": row.host,
                    "host": row.host,
                    "disabled_reason": row.disabled_reason,
                }
                status = {"status": "disabled" if row and row.disabled else "enabled"}
                return 200, {"services": [found | status] if row else []}
            case "PUT", ["os-services", host]:
                if status := body.pop("status", None):
                    body = {"disabled": int(status == "disabled"), "disabled_reason": None} | body
                self.change("services", "host", host, **body)
                return 200, {}
            case "GET", ["os-migrations"]:
                own = [m for m in self.migrations if m["instance_uuid"] == query["instance_uuid"]]
                return 200, {"migrations": own[::-1]}
            case "GET", ["servers", uuid]:
                row = self.row("instances", uuid=uuid)
                states = {
                    "OS-EXT-STS:vm_state": row.vm_state,
                    "OS-EXT-STS:task_state": row.task_state,
                }
                return 200, {
                    "server": states | {"OS-EXT-SRV-ATTR:host": row.host, "locked": row.locked}
                }
            case "POST", ["servers", uuid, "action"]:
                return self._act(uuid, *body.popitem())
        return None

    def _act(self, uuid, action, arguments):
        self.actions.append((uuid, action, arguments))
        status = self.action_answers.pop(0) if self.action_answers else 202
        if action in _TYPES and status // 100 != 4:
            migration = {"uuid": str(uuids.uuid4()), "instance_uuid": uuid, "status": "accepted"}
            kind = {"migration_type": _TYPES[action], "dest_compute": arguments["host"]}
            self.migrations.append(migration | kind)
        return status, {"fault": {"message": "it has a share"}}


@pytest.fixture
def nova(cloud):
    return Moving(cloud)
