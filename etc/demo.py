"""A tour of moorage on the real daemon, with no broker. It leaves nothing behind."""

import contextlib
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from moorage_rpc.client import Client
from moorage_rpc.exceptions import DaemonUnreachable

PROGRAMS = Path(sys.executable).parent


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(DaemonUnreachable):
            if condition():
                return
        time.sleep(0.1)
    sys.exit("The daemon did not do what the demo expected.")


def tour(config, client):
    def moorage(words, comment=None, fails=False):
        print(f"\n# {comment}\n" if comment else "", f"$ moorage {words}", sep="", flush=True)
        command = [PROGRAMS / "moorage", "--config-file", config, *words.split()]
        done = subprocess.run(command, cwd=Path(__file__).parent, stderr=subprocess.STDOUT)
        if bool(done.returncode) != fails:
            sys.exit("The command did not end as the demo expected.")

    moorage("inventory load example-cloud.yaml", "Five hosts in two zones")
    moorage("instance place web-1 web-2 --group web --memory-mb 8192", "Two servers, kept apart")
    moorage("instance place train-1 --resource VGPU=1 --memory-mb 16384", "One that needs a GPU")
    moorage("instance resize train-1 --resource VGPU=3", "It grows, and stays where it fits")
    moorage("instance confirm train-1")
    moorage("instance list")
    moorage("host list")
    moorage("instance place train-2 --resource VGPU=2", "A refusal says why", fails=True)

    moorage("host drain cmp-02 --dry-run", "A host needs maintenance: first a look at the plan")
    moorage("host drain cmp-02")
    print("\n# With no compute agent, the caller makes each move, and confirms it", flush=True)
    wait_until(lambda: client.list_instances(state="moving"))
    moorage("instance confirm web-2")
    wait_until(lambda: client.list_plans()[0]["state"] == "done")
    moorage("plan list")

    reporting, finished = {"net-1", "net-2", "net-3"}, threading.Event()

    def report():
        while not finished.wait(0.3):
            for host in sorted(reporting):
                client.report_state({"host": host, "agent_type": "L3 agent"})

    agents = threading.Thread(target=report, daemon=True)
    agents.start()
    wait_until(lambda: len(client.list_agents()) == 3)
    moorage("router create r1 r2 r3 r4 r5 r6", "Three L3 agents report, and share six routers")
    print("\n# net-1 falls silent...", flush=True)
    reporting.remove("net-1")
    wait_until(lambda: not client.list_router_ids_on_host("net-1"))
    moorage("agent list")
    moorage("router list", "...and its routers have moved")
    finished.set()
    agents.join()


def main():
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "moorage.conf")
        config.write_text(
            f"[DEFAULT]\nstate_path = {folder}\nlog_dir = {folder}\nagent_down_time = 3\n"
        )
        with subprocess.Popen([PROGRAMS / "moorage-server", "--config-file", config]) as daemon:
            try:
                with Client.from_config(config) as client:
                    wait_until(client.ping)
                    tour(config, client)
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main()
