"""Host-hours over the lower bound on the Azure trace, and on each of its halves alone."""

from pathlib import Path

import moorage.conf
from moorage.cli.trace import read_trace
from moorage.placement.records import Host, Inventory
from moorage.placement.simulation import Simulation
from tests.harness import configuration

ROOT = Path(__file__).parents[1]
HOSTS = 1000  # enough that nothing is refused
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


def main():
    vms = read_trace(str(ROOT / "tests/data/azure-vms.csv.gz"))
    half = len(vms) // 2
    for part, some in {"whole": vms, "first half": vms[:half], "second half": vms[half:]}.items():
        for name, conf in configurations().items():
            result = Simulation(conf, inventory(HOSTS)).replay(some).summary()
            print(
                f"{part}, {name}: {result['times_lower_bound']:.4f} times the lower bound, "
                f"{result['host_hours']:,.0f} host-hours, {result['refused']} refused",
                flush=True,
            )


if __name__ == "__main__":
    main()
