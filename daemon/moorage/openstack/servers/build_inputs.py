"""Reads from the cloud all that `planning.plan_build` needs."""

from moorage.openstack.servers.api import Api
from moorage.openstack.servers.names import Names
from moorage.openstack.servers.observed import observe
from moorage.openstack.servers.planning import BuildInputs, needs_default_groups
from moorage.servers.records import Server
from moorage.servers.spec import ServerSpec


def read_inputs(api: Api, server: Server, spec: ServerSpec) -> BuildInputs:
    names, old = Names(api), server.current
    desired, groups = names.resolve(spec, old), names.security_groups(spec)
    cloud = observe(api, server, desired.nic_requests)
    boot_from = None
    if not old or old.id not in cloud.servers or spec.replaces(old.spec):
        flavor_id = names.flavor(spec.flavor)
        images = filter(None, [spec.image, *(each.image for each in spec.block_devices)])
        boot_from = flavor_id, {name: names.image(name) for name in map(str, images)}
    projects = [
        cloud.ports[nic.port_id]["project_id"]
        for nic in (old.nics if old and not spec.security_groups else ())
        if nic.port and needs_default_groups(nic.port) and nic.port_id in cloud.ports
    ]
    defaults = names.default_groups(projects[0]) if projects else []
    replaced = [old.id] if old and boot_from and old.id in cloud.servers else []
    attached = [port["id"] for port in api.find_any("/ports", "device_id", replaced)]
    project, networks = api.project_id(), names.of_networks(desired)
    return BuildInputs(
        desired, names.subnets, groups, cloud, boot_from, defaults, attached, project, networks
    )
