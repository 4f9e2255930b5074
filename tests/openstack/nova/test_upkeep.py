import threading

import pytest

from moorage.openstack.nova import doctor, settings
from moorage.openstack.nova.upkeep import Upkeep
from moorage_rpc.exceptions import CloudUnreachable
from tests.openstack.nova.captures import CELL


@pytest.fixture
def upkeep(cloud):
    cloud.conf.set_override("write_to_nova", True, "nova_scheduler")
    cloud.conf.set_override("connection", f"sqlite:///{cloud.folder / CELL}", "database")
    cloud.conf.set_override("host", "controller")
    return Upkeep(cloud.conf, cloud.scheduler.state, threading.Event())


def rows(cloud, query):
    return cloud.scheduler.state.cells[CELL].database.rows(query)


def test_the_row_is_made_once_and_then_kept_up(cloud, upkeep):
    cloud.insert(CELL, "services", host="controller", binary="nova-scheduler", deleted=9)
    cloud.insert(CELL, "services", host="controller", binary="nova-conductor")
    for _ in range(3):
        upkeep.report_service()
    columns = "binary, topic, version, report_count, disabled, last_seen_up > created_at"
    assert rows(cloud, f"SELECT {columns} FROM services WHERE report_count IS NOT NULL") == [
        ("nova-scheduler", "scheduler", 74, 2, False, True)
    ]


def test_new_hosts_are_mapped_although_another_cell_is_down(cloud, upkeep):
    cloud.add_cell("second")
    cloud.add_host("far", "far-uuid", "second")
    cloud.refresh()
    cloud.sql(CELL, "ALTER TABLE compute_nodes RENAME TO away")
    with pytest.raises(CloudUnreachable):
        upkeep.discover()
    cloud.sql(CELL, "ALTER TABLE away RENAME TO compute_nodes")
    cloud.sql(CELL, "UPDATE compute_nodes SET deleted = 3 WHERE host = 'compute-3'")
    cloud.insert("api", "host_mappings", host="compute-2", cell_id=2)
    upkeep.discover()

    mappings = cloud.scheduler.state.api.rows("SELECT host, cell_id FROM host_mappings")
    assert mappings == [("far", 2), ("compute-2", 2), ("compute-1", 1)]
    assert rows(cloud, "SELECT host FROM compute_nodes WHERE mapped") == [("compute-1",)]


def test_without_the_option_nothing_runs_and_status_and_doctor_say_so(cloud):
    assert list(Upkeep(cloud.conf, cloud.scheduler.state, threading.Event()).troubles()) == []
    cloud.conf.set_override("discover_hosts_in_cells_interval", 0, "scheduler")
    upkeep = Upkeep(cloud.conf, cloud.scheduler.state, threading.Event())
    [(job, why)] = upkeep.troubles()
    assert (upkeep.threads, job) == ({}, "host discovery")
    assert ("discovery", "unsupported", why) in doctor.examine(cloud.conf)


def test_the_option_needs_novas_database(cloud):
    cloud.conf.set_override("write_to_nova", True, "nova_scheduler")
    assert "[database] connection" in " ".join(settings.unsupported(cloud.conf))
