import json

import pytest

from moorage.cli.command import Session
from moorage.openstack.mode import Additions
from moorage.openstack.nova.agreement import Recent
from moorage.openstack.nova.view.attachment import attach_view
from tests.cli.conftest import Runner
from tests.harness import AppClient
from tests.openstack.nova.captures import CELL, DATA, boot


class View:
    """A daemon's methods with the view of the fake cloud attached."""

    def __init__(self, cloud):
        self.cloud, self.additions, self.recent = cloud, Additions(), Recent(0.9)
        self.monitor = attach_view(
            cloud.conf, cloud.scheduler, self.recent, cloud.app.components, self.additions
        )
        cloud.app.serve(self.additions)
        self.client = AppClient(cloud.app)

    def refresh(self):
        self.cloud.refresh()
        self.monitor.refresh()

    def add_server(self, uuid, host, cell=CELL, request=None, **columns):
        """Writes the rows that Nova keeps of a server."""
        spec = (request or boot(uuid))["args"]["spec_obj"]
        self.cloud.insert(cell, "instances", uuid=uuid, host=host, node=host, **columns)
        flavors = json.dumps({"cur": spec[DATA]["flavor"], "old": None, "new": None})
        self.cloud.insert(cell, "instance_extra", instance_uuid=uuid, flavor=flavors)
        self.cloud.insert("api", "request_specs", instance_uuid=uuid, spec=json.dumps(spec))

    def add_group(self, uuid, policy, *members, rules=None):
        self.cloud.insert("api", "instance_groups", id=uuid, uuid=uuid, name=uuid)
        self.cloud.insert("api", "instance_group_policy", group_id=uuid, policy=policy, rules=rules)
        for member in members:
            self.cloud.insert("api", "instance_group_member", group_id=uuid, instance_uuid=member)

    def add_flavor(self, name, extra_specs=(), **columns):
        self.cloud.insert("api", "flavors", id=name, name=name, flavorid=f"id-{name}", **columns)
        for key, value in dict(extra_specs).items():
            self.cloud.insert("api", "flavor_extra_specs", flavor_id=name, key=key, value=value)

    def add_second_cell(self):
        self.cloud.add_cell("cell2")
        self.cloud.add_host("compute-4", "node-4", "cell2")
        self.refresh()

    def break_second_cell(self):
        self.cloud.sql("cell2", "DROP TABLE compute_nodes")
        self.refresh()

    def problems(self):
        return {part: problem for part, check in self.additions.health if (problem := check())}


@pytest.fixture
def view(cloud):
    return View(cloud)


@pytest.fixture
def moorage(view, capsys, monkeypatch):
    monkeypatch.setattr(Session, "client", view.client)
    return Runner(capsys)
