"""Reads all that the drafting of a build needs."""

from moorage.openstack.servers.api import Api
from moorage.openstack.servers.names import Names
from moorage.openstack.servers.observed import look
from moorage.openstack.servers.planning import Survey, needs_default_groups
from moorage.servers.records import Server
from moorage.servers.spec import ServerSpec


def survey(api: Api, server: Server, spec: ServerSpec) -> Survey:
    names, old = Names(api), server.current
    resolved = names.resolve(spec, old)
    sight = look(api, server, resolved.wish.wants)
    boot_from = None
    if not old or old.id not in sight.servers or spec.replaces(old.spec):
        boot_from = names.flavor(spec.flavor), names.image(str(spec.image))
    projects = [
        sight.ports[nic.port_id]["project_id"]
        for nic in (old.nics if old and not spec.security_groups else ())
        if nic.port and needs_default_groups(nic.port) and nic.port_id in sight.ports
    ]
    groups = names.default_groups(projects[0]) if projects else []
    replaced = [old.id] if old and boot_from and old.id in sight.servers else []
    attached = [port["id"] for port in api.find_any("/ports", "device_id", replaced)]
    return Survey(resolved, sight, boot_from, groups, attached, api.project_id())
