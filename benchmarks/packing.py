"""Host-hours over the lower bound on the Azure trace, and on each of its halves alone."""

from moorage.cli.trace import read_trace
from moorage.placement.simulation import Simulation
from tests import DATA
from tests.placement.packing import configurations, inventory

HOSTS = 1000  # enough that nothing is refused


def main():
    vms = read_trace(str(DATA / "azure-vms.csv.gz"))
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
