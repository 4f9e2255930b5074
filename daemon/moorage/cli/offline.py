"""Answers the client's read-only placement calls from a file, with no daemon."""

from typing import Any

from oslo_config import cfg

from moorage.cli.inventory.formats import read_inventory, warn_of_some
from moorage.placement import capacity, consistency, explain
from moorage.placement.cluster import Cluster
from moorage.placement.described import cluster_of
from moorage.placement.policy import Policy
from moorage.placement.records import Inventory
from moorage.placement.request import Flavor, Query, Request
from moorage.placement.scheduler import Scheduler
from moorage.records import Count, Json, parse
from moorage_rpc.exceptions import FlavorNotFound


class OfflinePlacement:
    """Offers the client's `explain`, its counts and its dry runs, for an inventory file."""

    def __init__(self, conf: cfg.ConfigOpts, inventory_file: str) -> None:
        self._scheduler, self._seconds = Scheduler(Policy(conf)), conf.moves.planning_time
        self._cluster = checked_cluster(conf, read_inventory(inventory_file), inventory_file)

    def show_flavor(self, name: str) -> Json:
        raise FlavorNotFound(f"No flavor is called {name}, since an inventory file has none")

    def explain(self, **arguments: Any) -> Json:
        return explain.explain(self._scheduler, self._cluster, _request(arguments))

    def count_capacity(self, **arguments: Any) -> Json:
        count = capacity.count_capacity(self._scheduler, self._cluster, _request(arguments))
        return {"count": count}

    def report_capacity(self, flavors: list[Json], hosts_lost: int) -> list[Json]:
        lost: int = parse(hosts_lost, Count, "--lose")
        checked = parse(flavors, list[Flavor], "flavors")
        return capacity.report_capacity(self._scheduler, self._cluster, checked, lost)

    def drain_hosts(self, hosts: list[str], max_moves: int | None, dry_run: bool) -> Json:
        return self._plan({"kind": "drain", "hosts": hosts, "max_moves": max_moves})

    def rebalance_instances(self, goal: str, max_moves: int, flavor: Any, dry_run: bool) -> Json:
        return self._plan({"kind": goal, "max_moves": max_moves, "flavor": flavor})

    def _plan(self, fields: Json) -> Json:
        from moorage.planning import goals, needs, planner  # HiGHS is slow to import

        goal, cluster = parse(fields, goals.Goal), self._cluster
        needs_of = needs.kept_needs(cluster, cluster.request_of)
        return planner.plan(self._scheduler, cluster, goal, needs_of, self._seconds).view()


def checked_cluster(conf: cfg.ConfigOpts, inventory: Inventory, path: str) -> Cluster:
    """Builds a file's cluster, and warns of its probable mistakes."""
    cluster = cluster_of(conf, inventory)
    found = consistency.all_warnings(cluster, conf.default_availability_zone)
    warn_of_some([f"{path}: {each}" for each in found])
    return cluster


def _request(arguments: Json) -> Request:
    query = parse(arguments, Query)
    return Request.of(query.request_spec, query.filter_properties)
