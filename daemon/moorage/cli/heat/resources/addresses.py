"""Gives a server's addresses in the shapes of Heat's attributes."""

import ipaddress

from moorage.records import Json

ATTRIBUTES = ("addresses", "networks", "first_address")


def address_attributes(nics: list[Json], network_names: dict[str, str]) -> Json:
    """Lists the addresses under each network's name, and again under its id."""
    by_name: dict[str, list[Json]] = {}
    by_id: dict[str, list[Json]] = {}
    for nic in nics:
        name = network_names.get(nic["network_id"]) or nic["network_id"]
        by_name.setdefault(name, []).extend(_entries(nic))
        by_id.setdefault(nic["network_id"], []).extend(_entries(nic))
    networks = {key: [each["addr"] for each in found] for key, found in (by_name | by_id).items()}
    # Heat's first address is that of the network whose name sorts last.
    firsts = (networks[name][0] for name in sorted(by_name, reverse=True) if networks[name])
    return {"addresses": by_name | by_id, "networks": networks, "first_address": next(firsts, "")}


def _entries(nic: Json) -> list[Json]:
    fixed = [(each["ip_address"], "fixed") for each in nic["fixed_ips"]]
    return [
        {
            "addr": address,
            "version": ipaddress.ip_address(address).version,
            "port": nic["port_id"],
            "OS-EXT-IPS:type": kind,
            "OS-EXT-IPS-MAC:mac_addr": nic["mac_address"],
        }
        for address, kind in (*fixed, (nic["floating_ip"], "floating"))
        if address
    ]
