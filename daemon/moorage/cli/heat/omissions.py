"""Decides which parts of a template moorage may leave out. Any other unread part is refused."""

import fnmatch

from moorage.cli.heat.stack import SECURITY_GROUPS, Properties, Stack
from moorage.cli.heat.template import Resource, Template
from moorage.records import Json

# Types that neither make a server nor change one. A server that refers to one is refused.
_SKIPPABLE_TYPES = {
    **dict.fromkeys(("Aodh", "Barbican", "Ceilometer", "Designate", "Glance", "Keystone"), "*"),
    **dict.fromkeys(("Manila", "Monasca", "Octavia", "Swift", "Zaqar"), "*"),
    "Cinder": "Volume *VolumeType QoS* Quota",
    "Heat": "None Value RandomString *Config MultipartMime SoftwareComponent",
    "Neutron": "Router* ExtraRoute* SecurityGroup* LBaaS::* LoadBalancer Pool* HealthMonitor "
    "Firewall* Metering* QoS* VPNService IKEPolicy IPsec* AddressScope SubnetPool Quota",
    "Nova": "KeyPair ServerGroup Flavor Quota",
}

# Properties that have no effect on what is built, whatever their value.
_HARMLESS = {
    "OS::Nova::Server": ("reservation_id", "software_config_transport"),
    "OS::Neutron::Net": ("tags",),
    "OS::Neutron::Subnet": ("tags",),
    "OS::Neutron::Port": ("tags",),
}

# Properties that moorage does not read, each with the value that matches what it builds.
_AS_BUILT: dict[str, Json] = {
    "OS::Nova::Server": {"user_data_format": "RAW"},
    "OS::Neutron::Net": {"admin_state_up": True, "port_security_enabled": True, "shared": False},
    "OS::Neutron::Port": {
        "admin_state_up": True,
        "port_security_enabled": True,
        "binding:vnic_type": "normal",
        "replacement_policy": "AUTO",
    },
}

_RULE_LISTS = ("rules", "SecurityGroupIngress", "SecurityGroupEgress")


def is_skippable(kind: str) -> bool:
    match kind.split("::", 2):
        case ["OS", service, name]:
            patterns = _SKIPPABLE_TYPES.get(service, "").split()
            return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
    return kind in SECURITY_GROUPS


def block_unread(properties: Properties, kind: str, resource: Resource) -> None:
    """Refuses what the resource says and no step has read, unless leaving it out is harmless."""
    if harmless := [key for key in properties.unread if key in _HARMLESS.get(kind, ())]:
        properties.warn(f"ignored: {', '.join(harmless)}")
    for key, raw in properties.unread.items():
        built = _AS_BUILT.get(kind, {}).get(key)
        if key not in harmless and not properties.is_empty_or(raw, built):
            unless = "" if built is None else f" unless it is {built}"
            properties.block(f"the property {key} is not supported{unless}")
    if not properties.is_empty_or(resource.update_policy):
        properties.block("update_policy is not supported")
    if kind != "OS::Nova::Server":  # no other kind is ever replaced or deleted by a template
        return
    if not properties.is_empty_or(resource.deletion_policy, "Delete"):
        properties.block("deletion_policy is not supported unless it is Delete")
    if not properties.is_empty_or(resource.metadata):
        properties.block("metadata beside the properties is not supported: it needs Heat's API")


def block_security_rules(stack: Stack, template: Template) -> None:
    """Refuses a used security group that has rules, since moorage would not enforce them."""
    properties = {name: template.resources[name].properties or {} for name in stack.types}
    rules = [
        properties[name]
        for name, kind in stack.types.items()
        if kind == "OS::Neutron::SecurityGroupRule"
    ]
    for name in sorted(stack.referenced):
        if stack.types[name] in SECURITY_GROUPS and (
            any(properties[name].get(key) for key in _RULE_LISTS)
            or any(rule.get("security_group") == {"get_resource": name} for rule in rules)
        ):
            stack.obstacles.append(
                f"{stack.place(name)}: moorage cannot apply a security group's rules; make the "
                "group where they are enforced, and give its name in security_groups"
            )
