"""A weigher that keeps few hosts in use. `python -m benchmarks.packing` measures it."""

import numpy as np

from moorage.placement.hosts import Floats, Hosts
from moorage.placement.request import Request
from moorage.placement.rules import Weigher

# Fitted to the Azure trace, with a full host worth 1.
_SKEW_COST = 1.5
_LAST_GAP_BONUS = 0.15
_LARGE_SHARE = 0.08
_LARGE_FILL_WORTH = 0.6
_IDLE_COST = 5  # outweighs all other terms, so an empty host is the last choice


class PackingWeigher(Weigher):
    """Fills hosts' vCPUs and RAM evenly, since a host that runs out of one wastes the other."""

    multiplier_name = "packing_weight_multiplier"

    def __call__(self, hosts: Hosts, request: Request) -> Floats:
        vcpus = hosts.vcpus_total * hosts.cpu_allocation_ratio
        ram_mb = hosts.total_usable_ram_mb * hosts.ram_allocation_ratio
        cpu_before, cpu = _filled(vcpus, hosts.usable_vcpus, request.demand.size.all_vcpus)
        ram_before, ram = _filled(ram_mb, hosts.usable_ram_mb, request.demand.size.memory_mb)
        skew = np.abs(cpu - ram)
        added_skew = skew - np.abs(cpu_before - ram_before)
        # A large instance does more to even out a host than to fill it.
        fill = np.where(cpu - cpu_before >= _LARGE_SHARE, _LARGE_FILL_WORTH, 1) * cpu
        # On a nearly full host the skew can no longer be evened out, so fill the last gap.
        last_gap = skew / (0.05 + (1 - cpu) + (1 - ram))
        score: Floats = fill - _SKEW_COST * (skew + added_skew) + _LAST_GAP_BONUS * last_gap
        score[hosts.num_instances == 0] -= _IDLE_COST
        return score


def _filled(capacity: Floats, usable: Floats, wanted: int) -> tuple[Floats, Floats]:
    """Returns the share of each host that is used, before and after placing the instance."""
    taken, capacity = capacity - usable, np.maximum(capacity, 1)
    return np.minimum(taken / capacity, 1), np.minimum((taken + wanted) / capacity, 1)
