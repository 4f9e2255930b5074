"""Reads flavors and server groups from Nova's API database."""

import sqlalchemy as sa

from moorage.openstack.nova.databases import ApiDatabase
from moorage.openstack.nova.spec import InstanceGroup
from moorage.openstack.nova.view.servers import NovaServers
from moorage.placement.request import Flavor
from moorage.records import Json, parse
from moorage_rpc.exceptions import FlavorNotFound, ServerGroupNotFound

_FLAVOR = sa.text(
    "SELECT id, name, flavorid, vcpus, memory_mb, root_gb, ephemeral_gb, swap FROM flavors "
    "WHERE name = :name OR flavorid = :name"
)
_SPECS = sa.table("flavor_extra_specs", *map(sa.column, ("flavor_id", "key", "value"))).c


def flavor(api: ApiDatabase, name: str) -> Flavor:
    """Finds a flavor by its name or, failing that, by its id."""
    if not (rows := api.rows(_FLAVOR.bindparams(name=name))):
        raise FlavorNotFound(f"Nova has no flavor called {name}")
    row = min(rows, key=lambda each: each.name != name)
    specs = api.rows(sa.select(_SPECS.key, _SPECS.value).where(_SPECS.flavor_id == row.id))
    disks = row.root_gb or 0, row.ephemeral_gb or 0, row.swap or 0
    extra_specs = {key: value or "" for key, value in specs}
    return Flavor(row.vcpus, row.memory_mb, *disks, row.name, extra_specs)


def server_groups(api: ApiDatabase, servers: NovaServers) -> list[Json]:
    """Lists the groups by uuid, with the members that have a host. Nova keeps deleted ones too."""
    groups = sorted(api.server_groups(), key=lambda group: group["uuid"])
    hosts = servers.hosts_of(uuid for group in groups for uuid in group["members"])
    return [each | {"members": sorted(filter(hosts.get, each["members"]))} for each in groups]


def instance_group(api: ApiDatabase, uuid: str) -> InstanceGroup:
    """Reads a server group as a request has it, without its members' hosts."""
    for group in api.server_groups():
        if group["uuid"] == uuid:
            return parse(group | {"_rules": group["rules"]}, InstanceGroup)
    raise ServerGroupNotFound(f"scheduler_hints.group: Nova has no server group {uuid}")
