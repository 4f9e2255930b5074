"""Nova's rules for which server can be moved, and how."""

from typing import NamedTuple

from msgspec.structs import replace

from moorage.openstack.nova.spec import NovaSpec
from moorage.openstack.nova.view.hosts import NovaHost
from moorage.openstack.nova.view.servers import NovaServer
from moorage.planning.needs import Stay
from moorage.records import Json


class Way(NamedTuple):
    """One of Nova's three ways to move a server."""

    action: str
    migration_type: str
    further_arguments: Json = {}


LIVE = Way("os-migrateLive", "live-migration", {"block_migration": "auto"})
COLD = Way("migrate", "migration")
EVACUATE = Way("evacuate", "evacuation")

_MOVES = {"active": LIVE, "paused": LIVE, "stopped": COLD}
_EVACUATIONS = dict.fromkeys(["active", "stopped", "error"], EVACUATE)
_STATES = {
    "resized": "It waits for its owner to confirm a resize.",
    "error": "It is in the state error, from which Nova moves no server.",
}


def way_to_move(
    vm_state: str | None,
    task_state: str | None,
    is_locked: bool,
    has_migration: bool,
    is_evacuation: bool,
) -> Way | Stay:
    """Chooses the call that moves a server. `has_migration` means one that has not ended."""
    if is_locked:  # Nova would let an administrator move it
        return Stay("It is locked.")
    if vm_state == "building" or (task_state and not is_evacuation):
        return Stay(f"It is busy: {task_state or vm_state}.", is_brief=True)
    if task_state and task_state.startswith(("migrating", "resize_")):
        return Stay("It was being moved, so an operator must find out where it is.")
    # Nova evacuates in any task state, and would build such a server twice or bring it back.
    if has_migration and task_state and task_state.startswith("rebuild"):
        return Stay("It is being evacuated already.", is_brief=True)
    if task_state in ("deleting", "soft-deleting"):
        return Stay("It was being deleted. Delete it again.")
    reason = _STATES.get(
        vm_state or "", f"It is {vm_state}, and Nova moves no server in that state."
    )
    return (_EVACUATIONS if is_evacuation else _MOVES).get(vm_state or "") or Stay(reason)


def why_it_stays(
    server: NovaServer, host: NovaHost, has_affinity: bool, is_evacuation: bool
) -> Stay | None:
    states = server.vm_state, server.task_state
    way = way_to_move(*states, server.is_locked, bool(server.migration), is_evacuation)
    specs = server.flavor.extra_specs
    if isinstance(way, Stay):
        return way
    if host.node.hypervisor_type == "ironic":
        return Stay("It is a bare-metal server.")
    if has_affinity:
        return Stay("It is in an affinity group, and Nova moves no member of one.")
    if not is_evacuation and (host.is_dead or host.node.forced_down):
        return Stay(f"nova-compute on {server.host} is down.")
    if is_evacuation and specs.get("hw:tpm_version"):
        return Stay("It has a vTPM, with which Nova evacuates no server.")
    if way is LIVE and specs.get("accel:device_profile"):
        return Stay("It has an accelerator, with which Nova moves only a stopped server.")
    return None


def as_for_a_move(spec: NovaSpec) -> NovaSpec:
    """Drops what the conductor drops from a stored request before it moves the server."""
    named = dict.fromkeys(["force_hosts", "force_nodes", "ignore_hosts", "requested_destination"])
    hints = {k: v for k, v in (spec.scheduler_hints or {}).items() if k != "_nova_check_type"}
    return replace(spec, **named, instance_group=None, scheduler_hints=hints)
