"""The network on which a project's HA routers exchange VRRP, and their ports on it."""

import contextlib
import uuid

from oslo_config import cfg

from moorage.db.transaction import Transaction
from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.networks.records import Location, NetworkSpec, SubnetSpec
from moorage.networks.subnets import build_subnets
from moorage.records import Json
from moorage.routers.records import Router
from moorage_rpc.exceptions import InvalidConfiguration, InvalidRequest, NetworkInUse

DEVICE_OWNER = "network:router_ha_interface"


def ha_subnet(conf: cfg.ConfigOpts) -> SubnetSpec:
    subnet = SubnetSpec(
        cidr=conf.l3_ha_net_cidr, name="HA subnet", gateway_ip=None, enable_dhcp=False
    )
    try:
        build_subnets("", [subnet])
    except InvalidRequest as error:
        raise InvalidConfiguration(f"[DEFAULT] l3_ha_net_cidr: {error}") from None
    return subnet


class HaPorts:
    """Gives each replica of an HA router a port, and creates the HA network on first use."""

    def __init__(self, conf: cfg.ConfigOpts, networks: Networks, ports: Ports) -> None:
        self._subnet, self._networks, self._ports = ha_subnet(conf), networks, ports

    def add(self, tx: Transaction, router: Router, host: str) -> str:
        project, network_id = router.project_id, _network_id(router)
        if not self._networks.records.get(network_id):
            name = f"HA network {project}"[:255].strip()
            spec = NetworkSpec(network_id, name, False, project, (self._subnet,))
            self._networks.create(tx, spec, is_ha=True)
        location = Location(network_id)
        return self._ports.add(
            tx, location, name="HA port", device_id=router.id, device_owner=DEVICE_OWNER, host=host
        ).id

    def remove(self, tx: Transaction, port_id: str) -> None:
        tx.delete(self._ports.records, port_id)

    def drop_network_if_unused(self, tx: Transaction, router: Router) -> None:
        if network := self._networks.records.get(_network_id(router)):
            with contextlib.suppress(NetworkInUse):
                self._networks.delete(tx, network)

    def view(self, port_id: str | None) -> Json | None:
        if not (port := self._ports.records.get(port_id or "")):
            return None
        fields = "id", "network_id", "ip_address", "mac_address"
        return {name: getattr(port, name) for name in fields}


def _network_id(router: Router) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"moorage-ha/{router.project_id}"))
