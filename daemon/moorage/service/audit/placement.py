"""Invariants of hosts, instances and server groups."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from moorage.components import Components
from moorage.placement.filters.resources import ResourceFilter
from moorage.placement.groups import breach
from moorage.placement.instance import Instance
from moorage.placement.records import zone_conflicts
from moorage.placement.scheduler import RESOURCES
from moorage.placement.size import DEDICATED_CLASS, Size
from moorage.records import names_in


def held_by_node(components: Components) -> dict[str, list[Instance]]:
    held = defaultdict(list)
    for instance in components.instances.records.all():
        for host_id in instance.held_nodes:
            held[host_id].append(instance)
    return held


def instances(components: Components) -> Iterator[str]:
    """Checks that each instance has its hosts and its request, and each request an instance."""
    placement, used = components.placement, set()
    for instance in placement.instances.all():
        used.add(instance.request_id)
        for host_id in instance.held_nodes:
            if not placement.hosts.get(host_id):
                name = names_in(host_id)[0]
                yield f"{instance.id} is claimed on {name}, which is no host"
        if instance.request_id and not placement.requests.get(instance.request_id):
            yield f"{instance.id} has lost its request"
        if (instance.state == "moving") != bool(instance.move):
            yield f"{instance.id} is {instance.state}, which its move contradicts"
        is_by_agent = instance.move and instance.move.is_by_agent
        if is_by_agent and not components.queues.order.tasks(f"move/{instance.id}"):
            yield f"{instance.id} waits for an agent to move it, and has no task"
    for request_id in placement.requests.by_id.keys() - used:
        yield f"the request {request_id} belongs to no instance"


def use(components: Components) -> Iterator[str]:
    """Checks each node's use: its report, or more if its instances take more, plus the unlisted."""
    placement, held = components.placement, held_by_node(components)
    cluster = placement.cluster
    for host in placement.hosts.all():
        listed, reported, unreported = set(host.instances), Counter[str](), Counter[str]()
        known = [each for each in map(placement.instances.get, listed) if each and each.held_nodes]
        for each in {each.id: each for each in (*known, *held.get(host.id, ()))}.values():
            taken = more = each.size_on(host.id)
            if each.id in listed:
                is_own = each.host_id == host.id
                more = taken.growth_from(each.reported_size or each.size) if is_own else Size()
            reported.update(taken.growth_from(more).amounts())
            unreported.update(more.amounts())
        due = (Counter(host.used.amounts()) | reported) + unreported
        numbers = cluster.numbers(row := cluster.table.row_of[host.id])
        # A report may not tell dedicated vCPUs from shared ones, so only their sum is checked.
        listed_vcpus, more_vcpus = (c["VCPU"] + c[DEDICATED_CLASS] for c in (reported, unreported))
        due["VCPU"] = max(host.vcpus_used, listed_vcpus) + more_vcpus
        seen = {"VCPU": numbers.vcpus_used, "MEMORY_MB": host.memory_mb - numbers.free_ram_mb}
        seen["DISK_GB"] = numbers.disk_mb_used / 1024
        seen |= {n: total - cluster.table.classes[n][1, row] for n, total in host.resources.items()}
        for name, value in seen.items():
            if value != due[name]:
                yield f"{host.host} counts {value:g} {name}, but its records make {due[name]}"


def capacity(components: Components) -> Iterator[str]:
    """Checks that a node's unforced instances alone fit under each limit that is enforced."""
    placement, scheduler = components.placement, components.placement.scheduler
    enforced = {f.ratio_name for f in scheduler.filters if isinstance(f, ResourceFilter)}
    for host_id, held in held_by_node(components).items():
        if host := placement.hosts.get(host_id):
            amounts = Counter[str]()
            for each in held:
                amounts.update({} if each.forced else each.size_on(host_id).amounts())
            claimed, limits = Size.of(amounts), scheduler.limits(placement.cluster, host_id)
            for field, total, ratio, limit in RESOURCES:
                amount = getattr(claimed, field)
                if ratio in enforced and getattr(host, total) and amount > limits[limit]:
                    yield f"{host.host} has {amount} {field} claimed of {limits[limit]:g}"
            for name, amount in claimed.resources:
                if amount > (most := host.resources.get(name, 0)):
                    yield f"{host.host} has {amount} {name} claimed of {most}"


def zones(components: Components) -> Iterator[str]:
    """Checks that each host is in one zone."""
    return zone_conflicts(components.placement.aggregates.all())


def groups(components: Components) -> Iterator[str]:
    """Checks that the unforced members of each group obey its policy."""
    hosts = defaultdict[str, list[str]](list)
    for instance in components.instances.records.all():
        if instance.group and instance.held_nodes and not instance.forced:
            hosts[instance.group].append(instance.host)
    for group in components.placement.groups.all():
        if found := breach(components.placement.cluster, group, hosts[group.id]):
            yield found
