"""Keeps the topology of every node that has one, with what is in use."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace
from oslo_config import cfg

from moorage.placement.topology.aliases import Aliases
from moorage.placement.topology.columns import Columns
from moorage.placement.topology.fit import fit
from moorage.placement.topology.node import BARE, Node
from moorage.placement.topology.records import Fit, Part, Parts
from moorage.placement.topology.use import Topology
from moorage.placement.topology.wants import Wants


class _Source(NamedTuple):
    """What a node was worked out from."""

    reported: Topology
    ratios: tuple[float, float]
    listed: Mapping[Part, int]  # held by the instances that the report lists
    unlisted: Mapping[Part, int]


class Topologies:
    """The nodes by their rows in the host table, the same as arrays, and the options of a fit."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.aliases = Aliases(conf.pci.alias)
        self.packs: bool = conf.compute.packing_host_numa_cells_allocation_strategy
        self.nodes: dict[int, Node] = {}
        self.columns = Columns()
        self._sources: dict[int, _Source] = {}

    def put(
        self,
        row: int,
        reported: Topology,
        ratios: tuple[float, float],
        listed: Mapping[Part, int],
        unlisted: Mapping[Part, int],
    ) -> None:
        """Stores a node's report with what its instances hold, unless none of that has changed.

        The caller must not change the mappings afterwards.
        """
        if not any(reported):
            self.delete(row)
        elif self._sources.get(row) != (source := _Source(reported, ratios, listed, unlisted)):
            self._sources[row], old = source, self.nodes.get(row, BARE)
            used = reported.with_instances(Parts(listed), Parts(unlisted))
            self.nodes[row] = Node.of(used, ratios, old)
            self.columns.put(row, old, self.nodes[row])

    def delete(self, row: int) -> None:
        if old := self.nodes.pop(row, None):
            del self._sources[row]
            self.columns.put(row, old, BARE)

    def replaced(self, row: int) -> Parts:
        """Returns the claimed parts in place of which a node's report shows others."""
        if row not in self.nodes:
            return Parts()
        reported, _, listed, _ = self._sources[row]
        return reported.compared_with(Parts(listed)).replaced if listed else Parts()

    def check(self, wants: Wants | None) -> None:
        """Raises `InvalidRequest` for an alias that is not configured."""
        if wants:
            self.aliases.resolve(wants)

    def assume(self, row: int, wants: Wants, are_devices_counted: bool) -> Fit | None:
        """Guesses what an instance holds that someone else has put on the node.

        The guess counts only where the node's report states less use than its instances have.
        """
        if row not in self.nodes:
            return None
        reported, ratios, listed, unlisted = self._sources[row]
        node = Node.of(reported.minus(reported.taken).plus(Parts(listed) + Parts(unlisted)), ratios)
        cells_alone = Wants(wants.guest)
        tries = [cells_alone] if are_devices_counted else [self.aliases.resolve(wants), cells_alone]
        found = next(filter(None, (fit(node, each, self.packs) for each in tries)), None)
        return replace(found, is_assumed=True) if found and found != Fit() else None
