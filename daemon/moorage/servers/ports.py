"""Gives the built-in back end's instances their ports and floating IPs, and takes them back."""

from collections.abc import Iterable, Sequence

import msgspec

from moorage.db.transaction import Transaction
from moorage.networks.ports import Ports
from moorage.networks.records import Port
from moorage.records import Json
from moorage.servers.diff import PortStep
from moorage.servers.records import Nic, ServerInstance

DEVICE_OWNER = "compute:moorage"


class InstancePorts:
    def __init__(self, ports: Ports) -> None:
        self._ports = ports

    def of(self, instance: ServerInstance | None) -> tuple[Port, ...]:
        nics = instance.nics if instance else ()
        return tuple(self._ports.records.by_id[nic.port_id] for nic in nics)

    def apply(
        self,
        tx: Transaction,
        instance: ServerInstance,
        old: ServerInstance | None,
        steps: Sequence[PortStep],
    ) -> ServerInstance:
        """Gives the instance its ports and floating IPs, taking over the old one's as planned."""
        nics = []
        for step in steps:
            if step.request:
                nics.append(Nic(step.request, self._port_for(tx, instance, step).id))
        wired = msgspec.structs.replace(instance, nics=tuple(nics))
        self.bind(tx, wired, old)
        return wired

    def bind(
        self, tx: Transaction, instance: ServerInstance | None, old: ServerInstance | None
    ) -> None:
        """Binds the instance's ports and floating IPs to it, and frees those only `old` had."""
        floating_ips = self._ports.floating_ips
        for nic in instance.nics if instance else ():
            assert instance is not None
            fields = {"device_id": instance.id, "device_owner": DEVICE_OWNER, "host": instance.host}
            self._change(tx, nic.port_id, **fields)
        wanted = {n.request.floating_ip: n.port_id for n in (instance.nics if instance else ())}
        for nic in old.nics if old else ():
            wanted.setdefault(nic.request.floating_ip, "")
        for floating_id, port_id in wanted.items():
            if floating_id:
                tx.update(floating_ips, floating_ips.by_id[floating_id], port_id=port_id or None)

    def release(self, tx: Transaction, instance: ServerInstance, but: Iterable[str] = ()) -> None:
        """Deletes the instance's own ports and detaches the supplied ones, except `but`."""
        kept = set(but)
        for nic in instance.nics:
            if nic.port_id in kept:
                continue
            if nic.is_owned:
                self._ports.store(tx, nic.port_id, None)
            else:
                self._change(tx, nic.port_id, device_id="", device_owner="", host="")

    def restore(
        self,
        tx: Transaction,
        failed: ServerInstance,
        old: ServerInstance | None,
        before: Sequence[Port],
    ) -> None:
        """Undoes what `apply` did for a build that has failed."""
        self.release(tx, failed, but=[port.id for port in before])
        for port in before:
            self._ports.store(tx, port.id, port)
        self.bind(tx, old, failed)

    def view(self, instance: ServerInstance) -> list[Json]:
        nics = []
        for nic in instance.nics:
            port, address = nic.port, nic.floating_address
            if not port:
                port = self._ports.records.by_id[nic.port_id]
                floating = self._ports.floating_ips.get(nic.request.floating_ip or "")
                address = floating.floating_ip_address if floating else None
            nics.append(nic.view(port, address))
        return nics

    def _change(self, tx: Transaction, port_id: str, **fields: str) -> None:
        port = msgspec.structs.replace(self._ports.records.by_id[port_id], **fields)
        self._ports.store(tx, port_id, port)

    def _port_for(self, tx: Transaction, instance: ServerInstance, step: PortStep) -> Port:
        assert step.request is not None
        location, fields = step.request.location, step.fields or {}
        if mac_address := fields.get("mac_address"):
            # The request reserved it, so only another port of this server can have it.
            self._ports.vacate_mac(tx, location.network_id, mac_address)
        if step.port is None:
            return self._ports.add(tx, location, holder=instance.spec.name, **fields)
        return tx.update(self._ports.records, self._ports.records.by_id[step.port.id], **fields)
