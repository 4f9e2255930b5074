from tests.harness import host, request

GPU = {"resources:VGPU": "1"}


def place(app, uuid="vm", specs=None, zone=None, owner=None, **fields):
    asked = request(ids=[uuid] if isinstance(uuid, str) else uuid, **fields)
    asked["request_spec"]["instance_type"]["extra_specs"] = specs or {}
    asked["request_spec"]["instance_properties"] = {"availability_zone": zone, **(owner or {})}
    hosts = [each["host"] for each in app.call("select_destinations", **asked)]
    return hosts[0] if isinstance(uuid, str) else hosts


def load(app, *hosts, **more):
    records = [host(each) if isinstance(each, str) else each for each in hosts]
    app.call("update_inventory", hosts=records, **more)


def report(app, name, *instances, **fields):
    load(app, host(name, instances=instances, **fields))


def aggregates(key, **hosts_by_value):
    return [
        {"name": value, "hosts": list(hosts), "metadata": {key: value}}
        for value, hosts in hosts_by_value.items()
    ]


def show(app, uuid="vm"):
    return app.call("show_instance", instance_uuid=uuid)


def where(app, uuid="vm"):
    instance = show(app, uuid)
    return instance["state"], instance["host"]


def move(app, uuid="vm", **arguments):
    return app.call("move_instance", instance_uuid=uuid, **arguments)


def confirm(app, uuid="vm", **arguments):
    app.call("confirm_move", instance_uuid=uuid, **arguments)


def revert(app, uuid="vm", **arguments):
    app.call("revert_move", instance_uuid=uuid, **arguments)
