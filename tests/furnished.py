"""A cloud with some of every kind of record."""

from tests.harness import host

FLAVOR = {"vcpus": 1, "memory_mb": 1024, "root_gb": 1}
LISTINGS = ["hosts", "agents", "routers", "networks", "ports", "floating_ips", "servers"]


def furnish(app):
    zone = {"name": "Zoné", "hosts": ["a"], "metadata": {"availability_zone": "east"}}
    apart = {"uuid": "apart", "policy": "anti-affinity"}
    app.call(
        "update_inventory", hosts=[host("a"), host("b")], aggregates=[zone], server_groups=[apart]
    )
    app.place(ids=["vm-1", "vm-2"], scheduler_hints={"group": "apart"})
    for name in ("net-1", "net-2", "net-3"):
        app.agent(name)
    app.routers("plain")
    app.routers("redundant", ha=True)
    app.call("drain_agent", host="net-1")
    networks = {"public": ["203.0.113.0/24"], "inner": ["2001:db8::/64", "10.0.0.0/24"]}
    for name, cidrs in networks.items():
        subnets = [{"cidr": cidr} for cidr in cidrs]
        network = {"name": name, "external": name == "public", "subnets": subnets}
        app.call("create_network", network=network)
    app.call("create_floating_ip", network="public", id="fip")
    items = [{"network": "inner", "floating_ip": "fip"}, {"network": "inner"}]
    app.call("apply_server", server={"name": "web", "flavor": FLAVOR, "networks": items})
    app.call("configure_module", name="global", settings={"greeting": "\N{ANCHOR}"})
    app.settle()
    app.call("apply_server", server={"name": "queued", "flavor": FLAVOR})
    return app


def state_of(app):
    listed = {name: app.call(f"list_{name}") for name in LISTINGS}
    return listed | {"tasks": app.tasks(), "why": app.call("list_decisions", instance_uuid="vm-1")}
