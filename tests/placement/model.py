"""Placement in plain Python, host by host. It shares no code with the daemon."""

import ipaddress
import json
import operator
from types import SimpleNamespace

IMPLIED = ["AvailabilityZoneFilter", "RamFilter", "CoreFilter", "DiskFilter"]
DEFAULT_RATIOS = {"cpu": 4.0, "ram": 1.0, "disk": 1.0}


def listed(node, key):
    return {item.strip() for each in node.metadata if key in each for item in each[key].split(",")}


def overridden(node, key, default):
    try:
        return min((float(each[key]) for each in node.metadata if key in each), default=default)
    except ValueError:
        return default


def resource(name, reads_aggregates):
    def passes(node, ask):
        ratio = node.record.get(f"{name}_allocation_ratio", DEFAULT_RATIOS[name])
        if reads_aggregates:
            ratio = overridden(node, f"{name}_allocation_ratio", ratio)
        wanted = ask.size[name] + (ask.flavor["swap"] / 1024 if name == "disk" else 0)
        return wanted <= node.total[name] and node.used[name] + wanted <= node.total[name] * ratio

    return passes


def below(field, option, reads_aggregates):
    def passes(node, ask):
        limit = ask.options[option]
        return getattr(node, field) < (
            overridden(node, option, limit) if reads_aggregates else limit
        )

    return passes


def in_zone(node, ask):
    zone = ask.owner["availability_zone"]
    return not zone or zone in (listed(node, "availability_zone") or {"nova"})


def capable(node, ask):
    wanted = ask.flavor["extra_specs"].get("capabilities:hypervisor_version")
    return not wanted or node.record["hypervisor_version"] >= int(wanted.removeprefix(">= "))


def in_wanted_aggregate(node, ask):
    wanted = ask.flavor["extra_specs"].get("aggregate_instance_extra_specs:tier")
    return not wanted or wanted in listed(node, "tier")


def admits(node, key, value):
    return not listed(node, key) or value in listed(node, key)


def runs_image(node, ask):
    wanted = ask.image.get("hw_architecture")
    return not wanted or any(wanted in each for each in node.record["supported_instances"])


def is_near(node, ask):
    if "build_near_host_ip" not in ask.hints:
        return True
    network = ipaddress.ip_network(ask.hints["build_near_host_ip"] + "/24", strict=False)
    return ipaddress.ip_address(node.record["host_ip"]) in network


def holds(query, node):
    name, *arguments = query
    if name in ("and", "or"):
        return (all if name == "and" else any)(holds(each, node) for each in arguments)
    variables = {"$free_ram_mb": free(node, "ram"), "$num_instances": node.num_instances}
    compare = {"=": operator.eq, "<": operator.lt, ">=": operator.ge}[name]
    return compare(variables[arguments[0]], arguments[1])


def free(node, name):
    return node.total[name] - node.used[name]


def members(node, ask, policy):
    return len(node.instances & ask.members) if ask.policy == policy else 0


def names_any(node, ask, hint):
    return bool(node.instances.intersection(ask.hints.get(hint, ())))


FILTERS = {
    "RamFilter": resource("ram", False),
    "CoreFilter": resource("cpu", False),
    "DiskFilter": resource("disk", False),
    "AggregateRamFilter": resource("ram", True),
    "AggregateCoreFilter": resource("cpu", True),
    "AggregateDiskFilter": resource("disk", True),
    "IoOpsFilter": below("io_ops", "max_io_ops_per_host", False),
    "AggregateIoOpsFilter": below("io_ops", "max_io_ops_per_host", True),
    "NumInstancesFilter": below("num_instances", "max_instances_per_host", False),
    "AggregateNumInstancesFilter": below("num_instances", "max_instances_per_host", True),
    "AvailabilityZoneFilter": in_zone,
    "ComputeFilter": lambda node, ask: not node.record["disabled"],
    "ComputeCapabilitiesFilter": capable,
    "AggregateInstanceExtraSpecsFilter": in_wanted_aggregate,
    "AggregateTypeAffinityFilter": lambda n, ask: admits(n, "instance_type", ask.flavor["name"]),
    "AggregateMultiTenancyIsolation": (
        lambda node, ask: admits(node, "filter_tenant_id", ask.owner["project_id"])
    ),
    "ImagePropertiesFilter": runs_image,
    "SimpleCIDRAffinityFilter": is_near,
    "JsonFilter": lambda n, ask: (
        "query" not in ask.hints or holds(json.loads(ask.hints["query"]), n)
    ),
    "RetryFilter": lambda node, ask: list(node.key) not in ask.tried,
    "DifferentHostFilter": lambda node, ask: not names_any(node, ask, "different_host"),
    "SameHostFilter": lambda n, ask: "same_host" not in ask.hints or names_any(n, ask, "same_host"),
    "ServerGroupAntiAffinityFilter": lambda n, ask: members(n, ask, "anti-affinity") < ask.share,
    "ServerGroupAffinityFilter": (
        lambda n, ask: ask.policy != "affinity" or not ask.is_placed or members(n, ask, "affinity")
    ),
}


def free_vcpus(node, ask):
    ratio = node.record.get("cpu_allocation_ratio", DEFAULT_RATIOS["cpu"])
    return node.total["cpu"] * ratio - node.used["cpu"]


# By the name of the multiplier: the raw value, the floor of its scale, and the multiplier's sign.
WEIGHERS = {
    "ram": (lambda node, ask: free(node, "ram"), 0, 1),
    "cpu": (free_vcpus, 0, 1),
    "disk": (lambda node, ask: free(node, "disk"), 0, 1),
    "io_ops": (lambda node, ask: node.io_ops, 0, 1),
    "num_instances": (lambda node, ask: node.num_instances, None, 1),
    "hypervisor_version": (lambda node, ask: node.record["hypervisor_version"], None, 1),
    "build_failure": (lambda node, ask: node.record["stats"]["failed_builds"], None, -1),
    "soft_affinity": (lambda node, ask: members(node, ask, "soft-affinity"), None, 1),
    "soft_anti_affinity": (lambda node, ask: -members(node, ask, "soft-anti-affinity"), None, 1),
}


def weigh(nodes, ask):
    weights = {node.key: 0.0 for node in nodes}
    for name, (value, floor, sign) in WEIGHERS.items() if len(nodes) > 1 else ():
        option = f"{name}_weight_multiplier"
        raw = [value(n, ask) if floor is None else max(value(n, ask), floor) for n in nodes]
        low, high = min(raw) if floor is None else floor, max(raw)
        for node, each in zip(nodes, raw, strict=True) if high > low else ():
            multiplier = sign * overridden(node, option, ask.options[option])
            weights[node.key] += multiplier * (each - low) / (high - low)
    return weights


class Model:
    def __init__(self, options):
        self.options = options
        self.hosts, self.aggregates, self.groups, self.claims = {}, {}, {}, {}

    def update_inventory(self, hosts=(), aggregates=(), server_groups=()):
        self.aggregates |= {each["name"]: each for each in aggregates}
        self.groups |= {each["uuid"]: dict(each) for each in server_groups}
        for record in hosts:
            key = record["host"], record["hypervisor_hostname"]
            gone = set(self.hosts.get(key, record)["instances"]) - set(record["instances"])
            self.hosts[key] = record
            for uuid, claim in self.claims_on(key).items():
                claim.building = False
                if uuid in gone:
                    del self.claims[uuid]

    def delete_hosts(self, hosts):
        self.hosts = {key: record for key, record in self.hosts.items() if key[0] not in hosts}

    def release_instances(self, instance_uuids):
        self.claims = {u: claim for u, claim in self.claims.items() if u not in instance_uuids}
        for group in self.groups.values():
            group["members"] = [each for each in group["members"] if each not in instance_uuids]

    def claims_on(self, key):
        return {uuid: claim for uuid, claim in self.claims.items() if claim.key == key}

    def ranking(self, request_spec, filter_properties):
        """The weight of each node that passes."""
        nodes = [self._node(key) for key in sorted(self.hosts)]
        ask = self._ask(request_spec, filter_properties, nodes)
        nodes = [n for n in nodes if n.key[0] not in filter_properties.get("ignore_hosts", ())]
        if forced := filter_properties.get("force_hosts"):
            return weigh([node for node in nodes if node.key[0] in forced], ask)
        enabled = self.options["enabled_filters"]
        names = enabled + [name for name in IMPLIED if f"Aggregate{name}" not in enabled]
        return weigh([n for n in nodes if all(FILTERS[name](n, ask) for name in names)], ask)

    def select_destinations(self, request_spec, filter_properties):
        """A node for each instance, or None."""
        before, uuids = dict(self.claims), request_spec["instance_uuids"]
        group = filter_properties["scheduler_hints"].get("group")
        for uuid in uuids:
            if not (weights := self.ranking(request_spec, filter_properties)):
                self.claims = before
                return None
            best = max(weights.values())
            key = min(key for key, weight in weights.items() if weight >= best - 1e-9)
            size = size_of(request_spec["instance_type"])
            self.claims[uuid] = SimpleNamespace(key=key, size=size, group=group, building=True)
        return [self.claims[uuid].key for uuid in uuids]

    def _node(self, key):
        record, claims, host = self.hosts[key], self.claims_on(key), key[0]
        unlisted = [claim for uuid, claim in claims.items() if uuid not in record["instances"]]
        fields = {"cpu": "vcpus", "ram": "memory_mb", "disk": "local_gb"}
        instances = {u for k, each in self.hosts.items() if k[0] == host for u in each["instances"]}
        return SimpleNamespace(
            key=key,
            record=record,
            metadata=[a["metadata"] for a in self.aggregates.values() if host in a["hosts"]],
            total={name: record[field] for name, field in fields.items()},
            used={
                name: max(
                    record[f"{field}_used"] + sum(claim.size[name] for claim in unlisted),
                    sum(claim.size[name] for claim in claims.values()),
                )
                for name, field in fields.items()
            },
            instances=instances | {u for u, claim in self.claims.items() if claim.key[0] == host},
            num_instances=len(record["instances"]) + len(unlisted),
            io_ops=record["stats"]["io_workload"] + sum(c.building for c in claims.values()),
        )

    def _ask(self, spec, properties, nodes):
        hints = properties["scheduler_hints"]
        group = self.groups.get(hints.get("group"), {})
        placed = {u for u, claim in self.claims.items() if group and claim.group == group["uuid"]}
        everyone = placed.union(group.get("members", ()))
        return SimpleNamespace(
            options=self.options,
            flavor=spec["instance_type"],
            size=size_of(spec["instance_type"]),
            owner=spec["instance_properties"],
            image=spec["image"]["properties"],
            hints=hints,
            tried=properties.get("retry", {}).get("hosts", []),
            policy=group.get("policy"),
            share=group.get("rules", {}).get("max_server_per_host", 1),
            members=everyone,
            is_placed=any(node.instances & everyone for node in nodes),
        )


def size_of(flavor):
    disk = flavor["root_gb"] + flavor["ephemeral_gb"]
    return {"cpu": flavor["vcpus"], "ram": flavor["memory_mb"], "disk": disk}
