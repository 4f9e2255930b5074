"""Fills in the fields that a request for a router leaves out, as Neutron's options say."""

from typing import NamedTuple, Self

from msgspec.structs import asdict, replace
from oslo_config import cfg

from moorage.routers.records import Router, RouterSpec
from moorage_rpc.exceptions import InvalidRequest


class RouterDefaults(NamedTuple):
    """The options that decide what kind of router a request makes."""

    ha: bool
    distributed: bool
    snat: bool
    may_distribute: bool

    @classmethod
    def of(cls, conf: cfg.ConfigOpts) -> Self:
        may_distribute = conf.enable_dvr or conf.router_distributed
        return cls(conf.l3_ha, conf.router_distributed, conf.enable_snat_by_default, may_distribute)

    def with_distributed(self, spec: RouterSpec, old: Router | None) -> RouterSpec:
        """Fills in `distributed`. The option converts no router, which might then have to move."""
        by_default = self.distributed and (old is None or old.distributed)
        return replace(spec, distributed=by_default) if spec.distributed is None else spec

    def applied(self, spec: RouterSpec, old: Router | None) -> Router:
        """Returns the router that a request asks for. `old` is the stored one of that id."""
        if spec.distributed and not (self.may_distribute or (old and old.distributed)):
            raise InvalidRequest(f"Router {spec.id} cannot be distributed: enable_dvr is false")
        fields, gateway = asdict(self.with_distributed(spec, old)), spec.external_gateway_info
        if spec.ha is None:
            fields["ha"] = self.ha
        if gateway and not self.snat and gateway != (old and old.external_gateway_info):
            fields["external_gateway_info"] = {"enable_snat": False} | gateway
        return Router(**fields)
