import json

import pytest

from tests.instances.rig import load, place, report
from tests.integration.programs import write_tree
from tests.routers.watch import Watch
from tests.servers.rig import FakeCompute

HOOK = """#!/bin/sh
[ "$1" = --config ] && exec echo '{"configVersion": "v1", "beforeEvacuation": 1}'
test ! -e FOLDER/broken && (cat "$BINDING_CONTEXT_PATH"; echo) >> FOLDER/fences
"""


class Site(Watch):
    """Hosts with compute agents. The host `a` has the instances `x` and `y`."""

    def __init__(self, make_app, folder, hosts="abcd", mode="act", hook=HOOK):
        self.folder, self.compute = folder, FakeCompute()
        files = {"fence": hook.replace("FOLDER", str(folder))} if hook else {".keep": ""}
        self.sections = {
            "modules": {"global_hooks_dir": str(write_tree(folder / "hooks", files))},
            "DEFAULT": {"service_down_time": 10},
            "evacuation": {"mode": mode},
        }
        app = make_app(compute=self.compute, **self.sections)
        load(app, *hosts)
        place(app, ["x", "y"], force_hosts=["a"])
        report(app, "a", "x", "y")
        super().__init__(app, hosts, "compute", moves=True)
        self.run(2)

    def kill(self, hosts):
        self.silent.update(hosts)
        self.run(12)

    def fences(self):
        file = self.folder / "fences"
        lines = file.read_text().splitlines() if file.exists() else []
        return [json.loads(line)[0]["agent"]["host"] for line in lines if line]

    def rebuilds(self):
        return [(instance["uuid"], target) for _, instance, target in self.compute.migrations]

    def assert_held(self, words):
        assert (self.fences(), self.rebuilds()) == ([], [])
        assert words in self.app.events("evacuation.held")[-1]["reason"]
        assert words in json.dumps(self.app.call("show_failover")["evacuation"])


@pytest.fixture
def make_site(make_app, tmp_path):
    sites = []

    def make(**options):
        sites.append(Site(make_app, tmp_path, **options))
        return sites[-1]

    yield make
    assert sites[-1].app.call("audit") == []


@pytest.fixture
def site(make_site):
    return make_site()
