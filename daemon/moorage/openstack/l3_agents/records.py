"""Renders routers in the format that Neutron's own L3 agent builds its namespaces from."""

import ipaddress

from moorage.networks.ipam import Networks
from moorage.networks.records import Port, Subnet
from moorage.openstack.l3_agents.limits import is_valid_route
from moorage.openstack.l3_agents.ports import GATEWAY, RouterPorts
from moorage.records import Json, plain
from moorage.routers.records import Binding, FloatingIpMapping, Router


class AgentRecords:
    """Builds the records that `sync_routers` returns to Neutron's agents."""

    def __init__(self, networks: Networks, router_ports: RouterPorts, mtu: int) -> None:
        self._networks, self._router_ports, self._mtu = networks, router_ports, mtu

    def router(self, router: Router, binding: Binding) -> Json:
        host, gateway = binding.host, self._router_ports.gateway(router.id)
        enable_snat = (router.external_gateway_info or {}).get("enable_snat") is not False
        record: Json = {
            "id": router.id,
            "name": router.name,
            "project_id": router.project_id,
            "tenant_id": router.project_id,
            "admin_state_up": router.admin_state_up,
            "status": router.status,
            "distributed": False,  # its one bound agent does all the routing
            "ha": bool(router.ha),
            "ha_vr_id": router.ha_vr_id,
            "enable_snat": enable_snat,
            "external_gateway_info": None,
            "gw_port_id": gateway and gateway.id,
            "gw_port_host": gateway and host,
            "routes": [plain(route) for route in router.routes if is_valid_route(route)],
            "_interfaces": [self._port(p, host) for p in self._router_ports.interfaces(router.id)],
        }
        if router.external_network_id:
            record["external_gateway_info"] = {
                "network_id": gateway.network_id if gateway else router.external_network_id,
                "external_fixed_ips": gateway.view()["fixed_ips"] if gateway else [],
                "enable_snat": enable_snat,
            }
        if gateway:
            record["gw_port"] = self._port(gateway, host)
            mapped = router.allocations.floating_ips
            record["_floatingips"] = [_floating_ip(each, router, gateway) for each in mapped]
        if binding.ha_port_id:
            ha_port = self._networks.ports.by_id[binding.ha_port_id]
            record["_ha_interface"] = self._port(ha_port, host)
            record["_ha_state"] = binding.ha_state or "standby"
        return record

    def _port(self, port: Port, host: str) -> Json:
        own = self._networks.subnet(port.subnet_id)
        # Only a gateway lists its network's other subnets, of which there may be thousands.
        is_gateway = port.device_owner == GATEWAY
        subnets = self._networks.records.by_id[port.network_id].subnets if is_gateway else ()
        address = {"subnet_id": own.id, "ip_address": port.ip_address}
        return port.view() | {
            "admin_state_up": True,
            "status": "ACTIVE",  # keepalived waits for this, and no L2 agent reports here
            "binding:host_id": host,
            "fixed_ips": [address | {"prefixlen": ipaddress.ip_network(own.cidr).prefixlen}],
            "subnets": [_subnet(own)],
            "extra_subnets": [_subnet(each) for each in subnets if each.id != own.id],
            "address_scopes": {"4": None, "6": None},
            "mtu": self._mtu,
        }


def _subnet(subnet: Subnet) -> Json:
    return {
        "id": subnet.id,
        "cidr": subnet.cidr,
        "gateway_ip": subnet.gateway_ip,
        "dns_nameservers": subnet.dns_nameservers,
        "ipv6_ra_mode": subnet.ipv6_ra_mode,
        "subnetpool_id": None,
    }


def _floating_ip(mapping: FloatingIpMapping, router: Router, gateway: Port) -> Json:
    return dict(plain(mapping)) | {
        "floating_network_id": gateway.network_id,
        "router_id": router.id,
        "status": "ACTIVE",
        "fixed_ip_address_scope": None,
    }
