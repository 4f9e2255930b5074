import types

import pytest

from moorage.openstack.nova import agreement
from moorage.service.monitoring.metrics import Metrics
from tests.openstack.nova.captures import CELL, boot
from tests.openstack.nova.view.conftest import View
from tests.service.test_metrics import health


def scrape(view):
    app = view.cloud.app
    families = Metrics(app.components, app.membership, health(app), view.additions.gauges).collect()
    return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}


def test_status_and_the_metrics_have_novas_figures(view, cloud, moorage):
    cloud.send(boot(flavor={"vcpus": 3}))
    view.add_server("vm", "compute-1")
    cloud.sql(CELL, "UPDATE services SET forced_down = host = 'compute-2'")
    view.refresh()
    expected = {
        ("moorage_resource_capacity", "az1", "VCPU"): 8,
        ("moorage_resource_used", "az1", "VCPU"): 3,
        ("moorage_instances", "running"): 1,
        ("moorage_nova_cell_hosts", CELL): 3,
        ("moorage_nova_cell_hosts_up", CELL): 2,
        ("moorage_nova_placement_stale",): 0,
    }
    assert expected.items() <= scrape(view).items()
    printed = moorage.text("status")
    assert all(words in printed for words in ("3/8 (38%)", "2/3", "1 running", CELL))
    assert view.problems() == {}


def test_a_cell_that_is_down_shows_everywhere(view, cloud, moorage):
    view.add_second_cell()
    view.break_second_cell()
    assert "cell2" in view.problems()["cells"]
    assert [scrape(view)["moorage_nova_cell_down", each] for each in (CELL, "cell2")] == [0, 1]
    assert "DOWN" in moorage.text("status")
    cloud.sql("api", "UPDATE cell_mappings SET disabled = uuid = 'cell2'")
    view.refresh()
    assert view.problems() == {}
    assert "the cell cell2" in str(view.client.show_status()["stuck"])


def test_the_api_database_is_a_part_of_health(view, cloud):
    cloud.sql("api", "DROP TABLE cell_mappings")
    view.refresh()
    assert view.problems().keys() == {"nova_api_database"}


@pytest.mark.parametrize(
    ("columns", "is_stuck"), [({"task_state": "migrating"}, True), ({"vm_state": "resized"}, False)]
)
def test_a_long_move_is_stuck_unless_it_waits_for_its_owner(view, cloud, columns, is_stuck):
    view.add_server("vm", "compute-1", **columns)
    began = "2020-01-01 00:00:00"
    cloud.insert(CELL, "migrations", instance_uuid="vm", status="running", created_at=began)
    view.refresh()
    assert (scrape(view)["moorage_oldest_move_seconds",] > 3600) == is_stuck
    assert ("--state moving" in str(view.client.show_status()["stuck"])) == is_stuck


def test_a_shadow_is_judged_by_enough_recent_comparisons(view, cloud, monkeypatch):
    assert ("moorage_shadow_compared",) not in scrape(view)
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(agreement, "time", clock)
    cloud.conf.set_override("mode", "shadow", "nova_scheduler")
    shadow = View(cloud)

    def after(count, agrees):
        for _ in range(count):
            shadow.recent.add(agrees)
        return shadow.problems().get("shadow")

    assert after(19, agrees=False) is None
    assert "only 1 of the last 20" in after(1, agrees=True)
    assert after(89, agrees=True) is None
    assert [scrape(shadow)[f"moorage_shadow_{n}",] for n in ("agreed", "compared")] == [90, 100]
    assert after(50, agrees=False)
    clock.now += 3601
    assert after(0, agrees=True) is None
