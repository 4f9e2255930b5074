"""How long `moorage --help` takes, beside a Python that does nothing."""

import subprocess
import sys

from benchmarks import rig
from tests.integration.programs import BIN

RUNS = 21


def median_ms(*command):
    quiet = {"check": True, "stdout": subprocess.DEVNULL}
    return rig.p50_ms(rig.seconds(subprocess.run, command, **quiet) for _ in range(RUNS))


if __name__ == "__main__":
    ours, bare = median_ms(BIN / "moorage", "--help"), median_ms(sys.executable, "-c", "")
    print(f"moorage --help {ours:.0f} ms, bare Python {bare:.0f} ms: {ours / bare:.1f} times")
