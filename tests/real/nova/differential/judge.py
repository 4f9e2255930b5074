"""Nova's own SchedulerManager, which settles each tie as moorage did.

Nova is free in three things: the order of hosts of equal weight, the pick among the best
`host_subset_size` hosts, and the order of one host's allocation requests. Where moorage's choice is
one that Nova could have made, this Nova makes it too. The two replies must then be equal.
"""

import functools
import json
import types
from unittest import mock

from nova import exception
from nova.objects import service
from nova.scheduler import manager

from tests.real.nova.differential.topology import without_fallback_on_new_hosts

_ROUNDING = 1e-7  # weights that differ by less are equal
_read_oldest_version = service.get_minimum_version_all_cells


class Judge(manager.SchedulerManager):
    def __init__(self):
        super().__init__()
        self._weigh = self.host_manager.get_weighed_hosts
        self.host_manager.get_weighed_hosts = self._weigh_and_settle_ties
        # These reads take most of Nova's time, and give the same until the cloud changes.
        self._reads, hosts = {}, self.host_manager
        hosts._get_instances_by_host = self._once(hosts._get_instances_by_host, dict)
        self._oldest_version = self._once(_read_oldest_version, int)

    def reset(self):
        """Notices a change in the cloud. SIGHUP does this, for Nova to see a disabled cell."""
        super().reset()
        self._reads.clear()

    def _once(self, read, copy):
        @functools.wraps(read)
        def remembered(context, *arguments):
            if (key := repr(arguments)) not in self._reads:
                self._reads[key] = read(context, *arguments)
            return copy(self._reads[key])

        return remembered

    def decide(self, context, request, theirs):
        """Returns the reply or the refusal. `theirs` is moorage's outcome."""
        self._theirs, self._rounds, self.weights = theirs.get("reply", []), 0, []
        chance = types.SimpleNamespace(choice=self._pick, shuffle=lambda hosts: None)
        client = self.placement_client
        ask = without_fallback_on_new_hosts(client.get_allocation_candidates)
        try:
            with (
                mock.patch.object(client, "get_allocation_candidates", ask),
                mock.patch.object(manager, "random", chance),
                mock.patch.object(service, "get_minimum_version_all_cells", self._oldest_version),
            ):
                reply = self.select_destinations(
                    context,
                    spec_obj=request.spec.obj_clone(),
                    instance_uuids=request.uuids,
                    return_objects=True,
                    return_alternates=request.wants_alternates,
                )
        except Exception as error:
            cause = getattr(error, "exc_info", (None, error))[1]
            if not isinstance(cause, exception.NovaException):
                raise
            return {"refusal": repr(cause)}
        return {"reply": [[each.obj_to_primitive() for each in hosts] for hosts in reply]}

    def _select_destinations(self, *arguments):
        return self._schedule(*arguments)  # without the notifications, which take long

    def _get_sorted_hosts(self, spec, hosts, index):
        """Runs once for each instance and, after several, once more for the alternates."""
        chosen = [each[0] for each in self._theirs]
        alternates = [each for hosts in self._theirs for each in hosts[1:]]
        wanted = chosen[self._rounds : self._rounds + 1] + alternates
        self._rounds += 1
        self._order = list(dict.fromkeys(each["compute_node_uuid"] for each in wanted))
        hosts = super()._get_sorted_hosts(spec, hosts, index)
        for host in hosts:
            for each in reversed(wanted):
                if each["compute_node_uuid"] == host.uuid:
                    allocation = each["allocation_request"]
                    host.allocation_candidates.sort(key=lambda a: _sorted(a) != allocation)
        return hosts

    def _weigh_and_settle_ties(self, hosts, spec):
        bonus = {uuid: _ROUNDING / (1 + place) for place, uuid in enumerate(self._order)}
        weighed = self._weigh(hosts, spec)
        self.weights.append({each.obj.nodename: round(each.weight, 4) for each in weighed})
        return sorted(weighed, key=lambda each: -each.weight - bonus.get(each.obj.uuid, 0))

    def _pick(self, hosts):
        return next((host for host in hosts if [host.uuid] == self._order[:1]), hosts[0])


def fields_of(selection):
    """What the conductor reads from a Selection's primitive, in a form that can be compared."""
    fields = selection["nova_object.data"]
    limits = fields["limits"]["nova_object.data"]
    return fields | {
        "version": selection["nova_object.version"],
        "limits": {name: _contents(value) for name, value in limits.items() if value is not None},
        "allocation_request": _sorted(json.loads(fields["allocation_request"])),
    }


def _contents(value):
    """Drops an object's list of changed fields, and the order of its sets."""
    if isinstance(value, dict):
        data = {name: _contents(each) for name, each in value["nova_object.data"].items()}
        return value["nova_object.name"], value["nova_object.version"], data
    return sorted(value) if isinstance(value, list | tuple) else value


def _sorted(allocation):
    if not allocation:
        return allocation
    return allocation | {"mappings": {k: sorted(v) for k, v in allocation["mappings"].items()}}
