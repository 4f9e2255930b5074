"""Floating IPs. Each way to attach one becomes `floating_ip` in a server's `networks` item."""

from typing import Any

from moorage.cli.heat.placeholders import causes_in, subjects_in
from moorage.cli.heat.resources.base import Resource
from moorage.cli.heat.resources.networks import Port
from moorage.cli.heat.resources.server import Server
from moorage.records import Json
from moorage.scalars import conform
from moorage_rpc.exceptions import InvalidRequest

_ADVICE = "floating_ip in the server's networks item could replace this FloatingIPAssociation"


class _Attachment(Resource):
    """A resource that may attach a floating IP to a port."""

    _floating: Any = None
    _port: Any = None

    def _read_port(self) -> None:
        self._port = conform(self.take("port_id"), str)
        self._address = self.take("fixed_ip_address")
        # The port of a load balancer, say. No server needs this resource then.
        self.is_skipped = any(cause.is_skipped for cause in causes_in(self._port))
        if not self.is_skipped:
            self.need("port_id", self._port)

    def connect(self) -> None:
        if self._port is None:
            return
        server, items = self.referent("server's port", self._port), []
        if isinstance(server, Server):
            items = server.items_with(self._port)
        self._attach(items, self._port)
        if self._address is not None and items and not self._is_first_address(items[0]):
            self.refuse("fixed_ip_address is not supported unless it is the port's first address")

    def _is_first_address(self, item: Json) -> bool:
        if isinstance(port := self.referent("port", self._port), Port):
            first = port.attribute(["fixed_ips", 0, "ip_address"])
            return self._address in (first, port.request.get("fixed_ip"))
        return bool(self._address == item.get("fixed_ip"))

    def _attach(self, items: list[Json], target: Any) -> None:
        self.need_now("the floating IP", self._floating)
        if items:
            given = items[0].setdefault("floating_ip", self._floating)
            if given != self._floating and not causes_in([given, self._floating]):
                self.refuse("its port has another floating IP already")
            return
        # While a parameter has no value, the port may yet turn out to be a server's.
        lists = [target, *(each["networks"] for each in self.stack.servers.values())]
        if unset := subjects_in(lists, "unset"):
            self.stack.unset |= unset
        else:
            self.refuse(
                "the floating IP cannot be attached: no server of this template has its port"
            )


class FloatingIp(_Attachment):
    """`OS::Neutron::FloatingIP`."""

    def read(self) -> None:
        self._floating = self.id
        self._read_port()
        if not self.is_skipped:
            self._add(self.require("floating_network", "floating_network_id"))

    def _add(self, network: Any) -> None:
        self.stack.floating_ips[self.name] = {"id": self.id, "network": conform(network, str)}

    def attributes(self) -> Json:
        if self.is_skipped:
            return {}
        keys = {"floating_ip_address": "floating_ip_address", "floating_network_id": "network_id"}
        return {name: self._made(name, key) for name, key in keys.items()}

    def _made(self, attribute: str, key: str) -> Any:
        made = self.reading.facts.floating_ips.get(self.id)
        return made[key] if made else self.later(attribute)


class NovaFloatingIp(FloatingIp):
    def read(self) -> None:
        self._add(self.get("pool"))

    def attributes(self) -> Json:
        pool = self.stack.floating_ips[self.name]["network"] or self._made("pool", "network_id")
        return {"ip": self._made("ip", "floating_ip_address"), "pool": pool}


class Association(_Attachment):
    """`OS::Neutron::FloatingIPAssociation`."""

    def read(self) -> None:
        self._read_port()
        if self._port is None:
            raise InvalidRequest(f"{self.place}: the property port_id is required")
        if not self.is_skipped:
            self._floating = conform(self.require("floatingip_id"), str)
            self.warn(_ADVICE)


class NovaAssociation(_Attachment):
    def read(self) -> None:
        self._floating = conform(self.require("floating_ip"), str)
        self._server = self.require("server_id")
        self.warn(_ADVICE)

    def connect(self) -> None:
        server = self.referent("server", self._server)
        self._attach(server.wanted_items()[:1] if isinstance(server, Server) else [], self._server)
