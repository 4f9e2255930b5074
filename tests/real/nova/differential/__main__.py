"""Usage, with Nova's python: -m tests.real.nova.differential --python MOORAGE_PYTHON"""

import argparse
import gc
import json
import logging
import os
import sys
import tempfile
import warnings
from pathlib import Path

_IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--python", required=True, help="that of moorage's environment")
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1, help="of the first cloud; the next adds 1")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    _import_nova_with_plain_threads()
    from tests.real.nova.differential.comparison import Comparison

    with (
        tempfile.TemporaryDirectory(dir=_IN_MEMORY) as folder,
        Comparison(Path(folder), arguments.python) as comparison,
    ):
        gc.freeze()  # so that no collection walks through all of Nova's classes
        counts = comparison.run(arguments.seed, arguments.requests)
    print(json.dumps(counts, sort_keys=True))
    return bool(counts["differences"])


def _import_nova_with_plain_threads():
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"
    from nova import monkey_patch, objects

    if hasattr(monkey_patch, "patch"):  # an older release decides on import
        monkey_patch.patch()
    objects.register_all()


if __name__ == "__main__":
    sys.exit(main())
