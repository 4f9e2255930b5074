"""Applies a plan of ports, and takes it back."""

from collections.abc import Iterable, Sequence

import msgspec

from moorage.db.transaction import Transaction
from moorage.networks.ports import Ports
from moorage.networks.records import Port
from moorage.records import Json
from moorage.servers.diff import Step, plan_ports
from moorage.servers.records import Instance, Nic, Wish

DEVICE_OWNER = "compute:moorage"


class Wiring:
    def __init__(self, ports: Ports) -> None:
        self._ports = ports

    def plan(self, old: Instance | None, wish: Wish) -> list[Step]:
        return plan_ports(old.nics if old else (), self._ports.records.by_id, wish)

    def ports_of(self, instance: Instance | None) -> tuple[Port, ...]:
        return tuple(
            self._ports.records.by_id[n.port_id] for n in (instance.nics if instance else ())
        )

    def wire(
        self, tx: Transaction, instance: Instance, old: Instance | None, steps: Sequence[Step]
    ) -> Instance:
        """Gives the instance its ports and floating IPs, taking over the old one's as planned."""
        nics = []
        for step in steps:
            if step.want:
                nics.append(Nic(step.want, self._port_for(tx, instance, step).id))
        wired = msgspec.structs.replace(instance, nics=tuple(nics))
        self.point(tx, wired, away_from=old)
        return wired

    def point(self, tx: Transaction, instance: Instance | None, away_from: Instance | None) -> None:
        """Makes the instance's ports name it and its host, and its floating IPs lead to them."""
        floating_ips = self._ports.floating_ips
        for nic in instance.nics if instance else ():
            assert instance is not None
            fields = {"device_id": instance.id, "device_owner": DEVICE_OWNER, "host": instance.host}
            self._change(tx, nic.port_id, **fields)
        wanted = {n.want.floating_ip: n.port_id for n in (instance.nics if instance else ())}
        for nic in away_from.nics if away_from else ():
            wanted.setdefault(nic.want.floating_ip, "")
        for floating_id, port_id in wanted.items():
            if floating_id:
                tx.update(floating_ips, floating_ips.by_id[floating_id], port_id=port_id or None)

    def unwire(self, tx: Transaction, instance: Instance, but: Iterable[str] = ()) -> None:
        """Deletes its own ports and detaches the supplied ones, but for those with these ids."""
        kept = set(but)
        for nic in instance.nics:
            if nic.port_id in kept:
                continue
            if nic.is_owned:
                self._ports.settle(tx, nic.port_id, None)
            else:
                self._change(tx, nic.port_id, device_id="", device_owner="", host="")

    def restore(
        self, tx: Transaction, failed: Instance, old: Instance | None, before: Sequence[Port]
    ) -> None:
        self.unwire(tx, failed, but=[port.id for port in before])
        for port in before:
            self._ports.settle(tx, port.id, port)
        self.point(tx, old, away_from=failed)

    def nics(self, instance: Instance) -> list[Json]:
        nics = []
        for nic, port in zip(instance.nics, self.ports_of(instance), strict=True):
            floating = self._ports.floating_ips.get(nic.want.floating_ip or "")
            nics.append(nic.view(port, floating.floating_ip_address if floating else None))
        return nics

    def _change(self, tx: Transaction, port_id: str, **fields: str) -> None:
        port = msgspec.structs.replace(self._ports.records.by_id[port_id], **fields)
        self._ports.settle(tx, port_id, port)

    def _port_for(self, tx: Transaction, instance: Instance, step: Step) -> Port:
        assert step.want is not None
        location, fields = step.want.location, step.fields or {}
        if mac_address := fields.get("mac_address"):
            # It was promised with the request, so only a port of this server's can have it.
            self._ports.vacate_mac(tx, location.network_id, mac_address)
        if step.port is None:
            return self._ports.add(tx, location, holder=instance.spec.name, **fields)
        return tx.update(self._ports.records, self._ports.records.by_id[step.port.id], **fields)
