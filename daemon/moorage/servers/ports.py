"""Gives the built-in back end's instances their ports and floating IPs, and takes them back."""

from collections.abc import Collection

from msgspec.structs import replace

from moorage.db.transaction import Transaction
from moorage.networks.ports import Ports
from moorage.networks.records import Port, is_ipv4
from moorage.records import Json, plain
from moorage.servers.diff import PortStep
from moorage.servers.errors import no_ipv4
from moorage.servers.records import Build, Nic, ServerInstance

DEVICE_OWNER = "compute:moorage"


class InstancePorts:
    def __init__(self, ports: Ports) -> None:
        self._ports = ports

    def of(self, instance: ServerInstance | None) -> tuple[Port, ...]:
        nics = instance.nics if instance else ()
        return tuple(self._ports.records.by_id[nic.port_id] for nic in nics)

    def nic(self, tx: Transaction, server_name: str, step: PortStep) -> Nic:
        """Creates or updates the port of one step of a plan."""
        assert step.request is not None
        location, fields = step.request.location, step.fields or {}
        if mac_address := fields.get("mac_address"):
            # The request reserved it, so only another port of this server can have it.
            self._ports.vacate_mac(tx, location.network_id, mac_address)
        needs_ipv4 = self._ports.needs_ipv4(step.request.floating_ip)
        if port := step.port:
            self._ports.change(tx, self._ports.records.by_id[port.id], **fields)
        else:
            version = 4 if needs_ipv4 else None
            port = self._ports.add(tx, location, holder=server_name, ip_version=version, **fields)
        if needs_ipv4 and not port.ipv4:  # the network has changed since the request was checked
            raise no_ipv4(step.request.floating_ip, f"the network {location.network_id}")
        return Nic(step.request, port.id)

    def bind(self, tx: Transaction, new: ServerInstance | None, old: ServerInstance | None) -> None:
        """Binds ports and floating IPs to `new`, and frees the floating IPs that only `old` had."""
        floating_ips = self._ports.floating_ips
        targets: Json = {nic.request.floating_ip or "": None for nic in (old.nics if old else ())}
        if new:
            fields = {"device_id": new.id, "device_owner": DEVICE_OWNER, "host": new.host}
            for nic in new.nics:
                self._change(tx, nic.port_id, **fields)
                targets[nic.request.floating_ip or ""] = nic.port_id
        for floating_id in filter(None, targets):
            tx.update(floating_ips, floating_ips.by_id[floating_id], port_id=targets[floating_id])

    def release(self, tx: Transaction, instance: ServerInstance, but: Collection[str] = ()) -> None:
        """Deletes the instance's own ports and detaches the supplied ones, except `but`."""
        for nic in instance.nics:
            if nic.port_id in but:
                continue
            if nic.is_owned:
                self._ports.store(tx, nic.port_id, None)
            else:
                self._change(tx, nic.port_id, device_id="", device_owner="", host="")

    def restore(self, tx: Transaction, failed: Build, old: ServerInstance | None) -> None:
        """Gives the old instance its ports and floating IPs back."""
        self.release(tx, failed.instance, but=[port.id for port in failed.ports_before])
        for port in failed.ports_before:
            self._ports.store(tx, port.id, port)
        self.bind(tx, old, failed.instance)

    def view(self, nic: Nic) -> Json:
        port = nic.port or self._ports.records.by_id[nic.port_id]
        floating = None if nic.port else self._ports.floating_ips.get(nic.request.floating_ip or "")
        address = floating.floating_ip_address if floating else nic.floating_address
        leads_to = port.ipv4 if address and is_ipv4(address) else None
        return {
            "port_id": port.id,
            "network_id": port.network_id,
            "ip_address": (leads_to or port).ip_address or None,
            "fixed_ips": port.fixed_ips_view(),
            "mac_address": port.mac_address,
            "floating_ip": address,
            "tag": nic.request.tag,
        }

    def for_agent(self, instance: ServerInstance) -> Json:
        """Describes the ports as a compute agent needs them to plug and filter them."""
        ports = [port.view() for port in self.of(instance)]
        return {"nics": [*map(self.view, instance.nics)], "ports": plain(ports)}

    def _change(self, tx: Transaction, port_id: str, **fields: str) -> None:
        self._ports.store(tx, port_id, replace(self._ports.records.by_id[port_id], **fields))
