"""The hosts and configurations on which packing is compared with best fit."""

import moorage.conf
from moorage.placement.records import Host, Inventory
from tests import ROOT
from tests.harness import configuration

BEST_FIT = {
    "weight_classes": ["CPUWeigher", "RAMWeigher"],
    "cpu_weight_multiplier": -1,
    "ram_weight_multiplier": -1,
}


def inventory(count):
    size = {"vcpus": 48, "memory_mb": 192 * 1024, "local_gb": 1000}
    ratios = {"cpu_allocation_ratio": 1, "ram_allocation_ratio": 1}
    return Inventory(hosts=[Host(host=f"cmp-{n:04}", **size, **ratios) for n in range(count)])


def configurations():
    return {
        "best fit": configuration(filter_scheduler=BEST_FIT),
        "packing.conf": moorage.conf.load([f"--config-file={ROOT / 'etc/packing.conf'}"]),
    }
