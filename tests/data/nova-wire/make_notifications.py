"""Writes notifications.json. Run it with the Python of an environment that has Nova."""

import json
import pathlib
import types

from nova import conf, config, context, objects, rpc
from nova.scheduler.manager import SchedulerManager
from oslo_messaging import transport
from oslo_messaging.notify import _impl_test

HERE = pathlib.Path(__file__).parent
UUID = "00000000-0000-4000-8000-000000000001"


def add_rare_fields(spec):
    cell = objects.InstanceNUMACell(id=0, cpuset={0}, pcpuset=set(), memory=512)
    cell.cpu_topology = objects.VirtCPUTopology(sockets=1, cores=1, threads=1)
    spec.numa_topology = objects.InstanceNUMATopology(cells=[cell])
    device = objects.InstancePCIRequest(count=1, spec=[{"vendor_id": "10de"}], alias_name="gpu")
    spec.pci_requests = objects.InstancePCIRequests(requests=[device])
    nodes = [objects.ComputeNode(host="compute-3", hypervisor_hostname="node-3")]
    spec.retry = objects.SchedulerRetries(
        num_attempts=2, hosts=objects.ComputeNodeList(objects=nodes)
    )
    spec.force_hosts, spec.force_nodes = ["compute-1", "compute-2"], ["compute-1"]
    spec.security_groups.objects.append(objects.SecurityGroup(uuid=UUID))
    spec.image.created_at, spec.image.tags = "2026-01-02T03:04:05Z", ["tag"]
    spec.image.properties.hw_numa_cpus = [{0}]


def remove_the_image(spec):
    spec.image = None


def case(name, change=None):
    """Runs each format alone, since making a versioned payload adds fields to the spec."""
    legacy, versioned = (run(name, change, form) for form in ("unversioned", "versioned"))
    pairs = zip(legacy["sent"], versioned["sent"], strict=True)
    return legacy | {"sent": [each for pair in pairs for each in pair]}


def run(name, change, form):
    conf.CONF.set_override("notification_format", form, "notifications")
    rpc.init(conf.CONF)
    message = json.loads((HERE / f"select_destinations-{name}.json").read_text())
    caller, uuids = (
        context.RequestContext.from_dict(message["context"]),
        message["args"]["instance_uuids"],
    )
    spec = objects.RequestSpec.obj_from_primitive(message["args"]["spec_obj"], caller)
    if change:
        change(spec)
    request = spec.obj_to_primitive()

    def schedule(*_):
        host = types.SimpleNamespace(host="compute-2", instances={}, consume_from_request=id)
        for spec.instance_uuid in uuids:
            SchedulerManager._consume_selected_host(host, spec, spec.instance_uuid)

    manager = types.SimpleNamespace(notifier=rpc.get_notifier("scheduler"), _schedule=schedule)
    _impl_test.reset()
    SchedulerManager._select_destinations(manager, caller, spec, uuids, None, None)
    keys = ("publisher_id", "event_type", "priority", "payload")
    sent = [{key: each[1][key] for key in keys} for each in _impl_test.NOTIFICATIONS]
    found = {"spec": request, "uuids": uuids, "sent": sent}
    return found | {"sent_context": _impl_test.NOTIFICATIONS[0][0]}


objects.register_all()
config.parse_args([], default_config_files=[], configure_db=False, init_rpc=False)
conf.CONF.set_override("host", "controller")
conf.CONF.register_opts(transport._transport_opts)
conf.CONF.set_override("transport_url", "fake://")
rpc.init(conf.CONF)
conf.CONF.set_override("driver", ["test"], "oslo_messaging_notifications")
cases = {name: case(name) for name in ("multi", "group-az-image", "requested-host", "resize")}
cases |= {"rare": case("single", add_rare_fields), "no-image": case("single", remove_the_image)}
lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in cases.items())
(HERE / "notifications.json").write_text(f"{{\n{lines}\n}}\n")
