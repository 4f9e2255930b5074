"""`count_capacity` and `report_capacity`. test_model.py holds the count to what is placed."""

import pytest

from tests.harness import host, request

FLAVOR = {"name": "m", "vcpus": 1, "memory_mb": 1024, "root_gb": 1}


@pytest.fixture
def cloud(app):
    app.call(
        "update_inventory",
        hosts=[
            host("a", memory_mb=8192, memory_mb_used=2048),
            host("b", memory_mb=4096, hypervisor_hostname="b1"),
            host("b", memory_mb=2048, hypervisor_hostname="b2"),
            host("c", memory_mb=3072),
            host("d", disabled=True),
        ],
        aggregates=[{"name": "e", "hosts": ["c"], "metadata": {"availability_zone": "east"}}],
        server_groups=[
            {"uuid": "apart", "policy": "anti-affinity"},
            {"uuid": "fours", "policy": "anti-affinity", "rules": {"max_server_per_host": 4}},
            {"uuid": "together", "policy": "affinity"},
            {"uuid": "loosely", "policy": "soft-anti-affinity"},
        ],
    )
    return app


COUNTS = {
    "every node that is up": ({}, 15),
    "remainders do not add up": ({"memory_mb": 4096}, 2),
    "too large": ({"vcpus": 33}, 0),
    "ignored hosts": ({"ignore_hosts": ["b"]}, 9),
    "one a host": ({"scheduler_hints": {"group": "apart"}}, 3),
    "four a host": ({"scheduler_hints": {"group": "fours"}}, 11),
    "the winner's room alone": ({"scheduler_hints": {"group": "together"}}, 6),
    "a soft policy limits nothing": ({"scheduler_hints": {"group": "loosely"}}, 15),
    "no attempts left": ({"retry": {"num_attempts": 4}}, 0),
}


@pytest.mark.parametrize(("asked", "count"), COUNTS.values(), ids=COUNTS)
def test_count(cloud, asked, count):
    assert cloud.call("count_capacity", **request(**asked)) == {"count": count}


REPORTS = {
    "none lost": (0, {"east": (3, 3, 3), "nova": (12, 12, 12)}),
    "the largest that is up": (1, {"east": (3, 0, 0), "nova": (12, 6, 4)}),
    "more than there are": (9, {"east": (3, 0, 0), "nova": (12, 0, -2)}),
}


@pytest.mark.parametrize(("lost", "expected"), REPORTS.values(), ids=REPORTS)
def test_report(cloud, lost, expected):
    rows = cloud.call("report_capacity", flavors=[FLAVOR], hosts_lost=lost)
    columns = "count", "count_after_loss", "count_after_evacuation"
    assert {row["zone"]: tuple(row[name] for name in columns) for row in rows} == expected


def test_a_report_is_empty_once_every_host_is_deleted(cloud):
    cloud.call("delete_hosts", hosts=list("abcd"))
    assert cloud.call("report_capacity", flavors=[FLAVOR]) == []
