"""A real Nova control plane on loopback, to test whatever serves the `scheduler` topic.

It runs unmodified Placement, nova-api, nova-conductor and nova-compute (with a fake hypervisor),
and optionally nova-scheduler, Keystone and more cells. Glance is a stub, and so is Neutron unless
`--neutron` names a real one. Run it from the repository's root, with the python of Nova's
environment: `.venv-nova/bin/python -m tests.real.nova.nova_stack DIRECTORY up ...`.
"""

import argparse
import json
import os
import sys
import urllib.error
from pathlib import Path

from tests import ROOT
from tests.real.nova.stack import starting
from tests.real.nova.stack.calling import ask, bench
from tests.real.nova.stack.contents import FLAVOR, PLAIN_IMAGE
from tests.real.nova.stack.directory import Stack, wait_for
from tests.real.nova.stack.seeding import seed

DEFAULT_SETTINGS = {
    "broker": None,
    "mysql": None,
    "ports": {"api": 18774, "placement": 18778, "stubs": 18292, "keystone": 15000},
    "keystone": None,
    "token_life": 3600,
    "nodes": 1,
    "workers": 2,
    "neutron": None,
    "no_scheduler": False,
    "kolla": False,
    "topology": False,
    "set": [],
    "set_all": [],
}


def save_settings(args):
    """Writes stack.json. An option that this `up` does not give keeps its last value."""
    path = args.dir / "stack.json"
    settings = DEFAULT_SETTINGS | (json.loads(path.read_text()) if path.exists() else {})
    given = {name: value for name in settings if (value := getattr(args, name)) is not None}
    if args.ports:
        given["ports"] = dict(zip(DEFAULT_SETTINGS["ports"], args.ports, strict=True))
    settings |= given
    if not (settings["broker"] and settings["mysql"]):
        sys.exit("the first `up` in a directory needs --broker and --mysql")
    if len(set(settings["broker"])) < len(settings["broker"]):
        sys.exit("each cell needs a vhost of its own")
    args.dir.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings, indent=2))


def up(stack, args):
    starting.start_all(stack)
    print("up:", *sorted(stack.running()))


def scheduler(stack, args):
    starting.start_scheduler(stack, *args.files)


def down(stack, args):
    stack.kill(args.names or stack.running())


def boot(stack, args):
    server = {
        "name": "vm",
        "imageRef": PLAIN_IMAGE,
        "flavorRef": FLAVOR["id"],
        "networks": "none",
        "min_count": args.count,
        "max_count": args.count,
        "return_reservation_id": True,
        **json.loads(args.server),
    }
    reservation = stack.call(
        "POST", "/servers", {"server": server, "os:scheduler_hints": json.loads(args.hints)}
    )["reservation_id"]

    def settled():
        servers = stack.call("GET", f"/servers/detail?reservation_id={reservation}")["servers"]
        done = [s for s in servers if s["status"] != "BUILD"]
        return len(done) == args.count and done

    servers = wait_for("the servers", settled, args.timeout)
    for s in servers:
        print(
            s["id"], s["status"], s["OS-EXT-SRV-ATTR:host"], s.get("fault", {}).get("message", "")
        )
    return int(any(s["status"] != "ACTIVE" for s in servers))


def add_up_options(option):
    flag = {"action": argparse.BooleanOptionalAction}
    setting = {"action": "append", "metavar": "SECTION.KEY=VALUE"}
    option(
        "--broker", nargs="+", metavar="URL", help="a vhost for each cell; fixed by the first up"
    )
    option(
        "--mysql",
        help="mysql+pymysql://USER:PASSWORD@127.0.0.1/PREFIX; the first up drops and creates "
        "PREFIX_api, PREFIX_placement, PREFIX_keystone and PREFIX_cellN",
    )
    option("--ports", type=int, nargs=4, metavar=("API", "PLACEMENT", "STUBS", "KEYSTONE"))
    option(
        "--keystone",
        type=os.path.abspath,
        metavar="PYTHON",
        help="of Keystone's environment, to put the APIs behind Keystone; fixed by the first up. "
        "DIRECTORY/clouds.yaml then has the accounts `admin` and `demo`",
    )
    option("--token-life", type=int, metavar="SECONDS")
    option("--nodes", type=int, help="nova-compute processes, which the cells get in turn")
    option("--workers", type=int, help="processes each for nova-scheduler and Placement")
    option("--neutron", metavar="URL", help="of neutron_stack.py, started with --bind-ports")
    option("--no-scheduler", action="store_true", default=None)
    option("--kolla", **flag, help="the broker options that Kolla writes")
    option("--topology", **flag, help="nodes with NUMA cells, huge pages and GPUs")
    option("--set", **setting, help="for nova.conf")
    option("--set-all", **setting, help="for every service of Nova")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=lambda p: Path(p).resolve(), help="work directory")
    commands = parser.add_subparsers(required=True)

    def command(function, text):
        sub = commands.add_parser(function.__name__, help=text)
        sub.set_defaults(function=function)
        return sub.add_argument

    add_up_options(command(up, "start whatever is not running; options are kept for the next up"))
    command(scheduler, "start nova-scheduler")("files", nargs="*", help="to read after nova.conf")
    command(ask, "send one select_destinations, and print the answer")
    command(down, "kill all recorded processes, or the named ones")("names", nargs="*")
    option = command(boot, "create servers through nova-api; exit 0 if all become ACTIVE")
    option("--count", type=int, default=1)
    option("--server", default="{}", help="JSON merged into the server body")
    option("--hints", default="{}", help="JSON scheduler hints")
    option("--timeout", type=int, default=90)
    command(seed, "replace the database-only hosts")("--hosts", type=int, required=True)
    option = command(bench, "time select_destinations against whoever serves the topic")
    option("--requests", type=int, default=20)
    option("--concurrency", type=int, default=1)
    option("--instances", type=int, default=1, help="in each request")
    option("--beside-claim", action="store_true", help="take turns with the same claim alone")
    option("--warmup", type=int, default=4)
    option(
        "--announce", action="store_true", help="first cast update_instance_info per seeded host"
    )
    option("--pid", type=int, action="append", default=[], help="also report this process tree")
    args = parser.parse_args()
    os.environ["PYTHONPATH"] = str(ROOT)  # for the services that are modules of `stack`
    if args.function is up:
        save_settings(args)
    try:
        return args.function(Stack(args.dir), args)
    except urllib.error.HTTPError as error:
        sys.exit(f"{error.url}: {error.code} {error.read().decode()}")


if __name__ == "__main__":
    sys.exit(main())
