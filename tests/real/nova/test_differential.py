"""moorage gives Nova's answers. NOVA_REQUESTS and NOVA_SEED say how many requests, and which."""

import json
import os
import subprocess
import sys

from tests import ROOT


def test_random_requests_get_novas_answer():
    python = os.environ.get("NOVA_PYTHON") or ROOT / ".venv-nova/bin/python"
    requests, seed = int(os.environ.get("NOVA_REQUESTS", 5000)), os.environ.get("NOVA_SEED", "1")
    words = ["--python", sys.executable, "--requests", str(requests), "--seed", seed]
    command = [python, "-m", "tests.real.nova.differential", *words]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    counts = json.loads(done.stdout.splitlines()[-1])
    assert (counts["requests"], counts["differences"]) == (requests, 0)
    # The agreement would mean little if few requests were placed, or the cache were not used.
    assert min(counts["placed"], counts["decided from the cache"]) > requests / 3
    assert counts["placed with topology"] > requests / 20
