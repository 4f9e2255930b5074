"""The reader of each type of resource."""

from moorage.cli.heat.resources import (
    floating,
    groups,
    nested,
    networks,
    security,
    server,
    server_parts,
    skipped,
    values,
    volumes,
)
from moorage.cli.heat.resources.base import Resource
from moorage.cli.heat.sources import is_template

_READERS: dict[str, type[Resource]] = {
    "AWS::EC2::SecurityGroup": security.AwsSecurityGroup,
    "OS::Cinder::VolumeAttachment": volumes.VolumeAttachment,
    "OS::Heat::AutoScalingGroup": groups.AutoScalingGroup,
    "OS::Heat::CloudConfig": values.CloudConfig,
    "OS::Heat::MultipartMime": values.MultipartMime,
    "OS::Heat::None": skipped.Absent,
    "OS::Heat::RandomString": values.RandomString,
    "OS::Heat::ResourceGroup": groups.ResourceGroup,
    "OS::Heat::SoftwareConfig": values.SoftwareConfig,
    "OS::Heat::Value": values.Value,
    "OS::Neutron::FloatingIP": floating.FloatingIp,
    "OS::Neutron::FloatingIPAssociation": floating.Association,
    "OS::Neutron::Net": networks.Net,
    "OS::Neutron::Port": networks.Port,
    "OS::Neutron::SecurityGroup": security.SecurityGroup,
    "OS::Neutron::SecurityGroupRule": security.SecurityGroupRule,
    "OS::Neutron::Subnet": networks.Subnet,
    "OS::Nova::FloatingIP": floating.NovaFloatingIp,
    "OS::Nova::FloatingIPAssociation": floating.NovaAssociation,
    "OS::Nova::KeyPair": server_parts.KeyPair,
    "OS::Nova::Server": server.Server,
    "OS::Nova::ServerGroup": server_parts.ServerGroup,
}


def class_of(kind: str) -> type[Resource]:
    if is_template(kind):
        return nested.NestedTemplate
    return _READERS.get(kind, skipped.Skipped if skipped.is_skippable(kind) else skipped.Unknown)
