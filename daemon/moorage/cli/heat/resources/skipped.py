"""Resources that moorage does not make. Whatever needs one of them is refused."""

import fnmatch
from typing import Any

from moorage.cli.heat.placeholders import Cause, Placeholder
from moorage.cli.heat.resources.base import Resource
from moorage.scalars import conform

# Types that make no server of the stack, by vendor and service.
_SERVICES = (
    "Aodh Barbican Blazar Ceilometer Cinder Designate Glance Ironic Keystone Magnum Manila Mistral "
    "Monasca Neutron Octavia Sahara Senlin Swift Tacker Trove Vitrage Zaqar Zun"
)
_NEEDING_HEAT = (
    *("OS::Heat::*Deployment*", "OS::Heat::*WaitCondition*", "OS::Heat::SwiftSignal*"),
    *("OS::Heat::ScalingPolicy", "OS::Heat::HARestarter", "OS::Heat::AccessPolicy"),
    *("AWS::CloudFormation::WaitCondition*", "AWS::AutoScaling::ScalingPolicy", "AWS::IAM::*"),
)
_SKIPPABLE = (
    *(f"OS::{service}::*" for service in _SERVICES.split()),
    *("OS::Nova::Flavor", "OS::Nova::HostAggregate", "OS::Nova::Quota"),
    *("OS::Heat::StructuredConfig", "OS::Heat::SoftwareComponent", "OS::Heat::TestResource"),
    *("OS::Heat::Delay", "AWS::CloudWatch::*", "AWS::S3::*", "AWS::EC2::Volume*"),
    *_NEEDING_HEAT,
)
# These are complete only once a guest has signalled Heat.
_AWAITING_GUESTS = ("OS::Heat::*Deployment*", "*::WaitCondition", "OS::Heat::SwiftSignal")
# Skipping these leaves a server with less than the template's writer meant.
_ACTING_ON_SERVERS = (
    *("OS::Heat::*Deployment*", "OS::Heat::ScalingPolicy", "OS::Neutron::Trunk"),
    "AWS::EC2::VolumeAttachment",
)


def _is_among(kind: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(kind, pattern) for pattern in patterns)


def is_skippable(kind: str) -> bool:
    return _is_among(kind, _SKIPPABLE)


class Skipped(Resource):
    """A resource of a type that moorage does not make."""

    @property
    def needs_heat(self) -> bool:
        return _is_among(self.kind, _NEEDING_HEAT)

    @property
    def awaits_guest(self) -> bool:
        return _is_among(self.kind, _AWAITING_GUESTS)

    @property
    def description(self) -> str:
        why = "needs Heat's API" if self.needs_heat else "moorage does not make"
        return f"the resource {self.name} ({self.kind}), which {why}"

    def read(self) -> None:
        self.is_skipped = True
        if _is_among(self.kind, _ACTING_ON_SERVERS):
            why = "it needs Heat's API" if self.needs_heat else f"moorage makes no {self.kind}"
            self.warn(f"skipped, since {why}; the servers are made without it")

    def reference(self) -> Placeholder:
        return self.attribute([])

    def attribute(self, path: list[Any]) -> Placeholder:
        text = self.unavailable(self.description, path)
        return Placeholder(text, [Cause("unavailable", self.description, is_skipped=True)])


class Unknown(Skipped):
    """A resource that may make servers, and so cannot be skipped."""

    def read(self) -> None:
        self.is_skipped = True
        self.refuse(
            f"the type {self.kind} is not supported, and cannot be skipped because it may make "
            "servers; an environment's resource_registry may map it to a template"
        )


class Absent(Resource):
    """A resource whose condition is false, or of the type `OS::Heat::None`."""

    def read(self) -> None:
        self.is_skipped = True

    def reference(self) -> None:
        return None

    def attribute(self, path: list[Any]) -> None:
        return None


class External(Resource):
    """A resource that exists already, under its `external_id`."""

    def read(self) -> None:
        self.is_skipped = True
        self.stack.external[self.name] = conform(self.evaluate(self.definition.external_id), str)

    def reference(self) -> Any:
        return self.stack.external[self.prepared().name]
