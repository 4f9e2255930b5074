"""What is stored about a server."""

from collections.abc import Iterator

from moorage.networks.records import Hold, Location, Origin, Port
from moorage.records import Json, Record
from moorage.servers.journal import Journal, Sent
from moorage.servers.spec import ServerSpec


class Want(Record, frozen=True, omit_defaults=True):
    """An item of `networks`, with ids in place of names."""

    location: Location
    port_id: str | None = None  # of a port that the caller supplies
    floating_ip: str | None = None
    extra: Json = {}
    tag: str | None = None


class Wish(Record, frozen=True):
    """A validated request. For OpenStack, the wants may have names until its task begins."""

    spec: ServerSpec
    wants: tuple[Want, ...]
    after: tuple[str, ...] = ()  # the servers whose work must succeed first


class Nic(Record, frozen=True, omit_defaults=True):
    want: Want
    port_id: str  # of a port that Neutron has yet to make: its draft's mark
    # What moorage does not keep itself, as it was last applied.
    port: Port | None = None
    floating_address: str | None = None

    @property
    def is_owned(self) -> bool:
        return self.want.port_id is None

    def view(self, port: Port, floating_address: str | None) -> Json:
        return {
            "port_id": port.id,
            "network_id": port.network_id,
            "ip_address": port.ip_address or None,
            "mac_address": port.mac_address,
            "floating_ip": floating_address,
            "tag": self.want.tag,
        }


class Instance(Record, frozen=True, omit_defaults=True):
    """One incarnation of a server. Its id is also its claim's, or else Nova's."""

    id: str
    spec: ServerSpec
    host: str
    nodename: str
    nics: tuple[Nic, ...] = ()
    mark: str | None = None  # its tag in Nova
    project_id: str | None = None  # in OpenStack, that of the credentials that made it


class Build(Record, frozen=True, omit_defaults=True):
    """An instance that has its claim and ports, and waits for its compute agent."""

    instance: Instance
    ports_before: tuple[Port, ...]  # the old instance's, as a rollback restores them
    tried: tuple[tuple[str, str], ...] = ()
    error: str | None = None  # set once the attempt on this host has failed
    journal: Journal | None = None  # in OpenStack, where the ports are a part of the build


class Leftover(Record, frozen=True, omit_defaults=True):
    """An instance that may still run, though it is no longer wanted there."""

    instance_id: str  # empty if only ports are left
    host: str
    port_ids: tuple[str, ...] = ()  # owned ports in Neutron


class Server(Record, frozen=True, omit_defaults=True):
    """All that its task needs to go on after a crash. The id is the server's name."""

    id: str
    next_instance_id: str
    current: Instance | None = None
    wish: Wish | None = None
    build: Build | None = None
    leftover: Leftover | None = None
    is_doomed: bool = False
    unannounced: str | None = None  # the event that is due once the leftover is gone
    fault: str | None = None
    in_openstack: bool = False
    sent: Sent | None = None
    # A server with neither of these was stored before servers recorded who had asked for them.
    origin: Origin | None = None
    is_standalone: bool = False  # it was applied by hand or by a module

    @property
    def instances(self) -> list[Instance]:
        """Those that have their claim and ports in moorage's own records."""
        return [] if self.in_openstack else self.incarnations

    @property
    def incarnations(self) -> list[Instance]:
        """The one that runs, and the one that is being built."""
        return [
            each for each in (self.current, self.build.instance if self.build else None) if each
        ]

    @property
    def instance_id(self) -> str:
        return self.incarnations[0].id if self.incarnations else self.next_instance_id

    @property
    def status(self) -> str:
        if self.is_doomed:
            return "BUILD" if self.wish else "DELETING"
        if self.wish or self.build or self.unannounced:
            is_new = self.current is None or self.unannounced == "server.create.end"
            return "BUILD" if is_new else "UPDATING"
        return "ACTIVE" if self.current else "ERROR"

    @property
    def is_vacant(self) -> bool:
        """It has nothing in any back end, and waits for nothing."""
        return self.status == "ERROR"

    @property
    def secrets(self) -> set[str]:
        specs = [each.spec for each in self.incarnations] + ([self.wish.spec] if self.wish else [])
        return {secret for spec in specs for secret in spec.secrets}

    def restarted(self) -> "Server":
        """The record of a deleted server that was asked for again meanwhile."""
        return Server(
            self.id,
            self.next_instance_id,
            wish=self.wish,
            in_openstack=self.in_openstack,
            origin=self.origin,
            is_standalone=self.is_standalone,
        )

    def holds(self) -> set[Hold]:
        """What it has, what it may get, and what it may have to get back."""
        wants = [
            *(self.wish.wants if self.wish else ()),
            *(n.want for i in self.incarnations for n in i.nics),
        ]
        holds = {hold for want in wants for hold in _holds(want)}
        if self.in_openstack:  # Neutron guards the rest, but sees a port as free in a hand-over
            ports = {Hold("port", n.port_id) for i in self.incarnations for n in i.nics}
            return ports | {hold for hold in holds if hold.kind in ("port", "floating IP")}
        before = self.build.ports_before if self.build else ()
        return holds | {Hold.of_mac(port.network_id, port.mac_address) for port in before}


def _holds(want: Want) -> Iterator[Hold]:
    location = want.location
    yield Hold("network", location.network_id)
    if want.port_id:
        yield Hold("port", want.port_id)
    if want.floating_ip:
        yield Hold("floating IP", want.floating_ip)
    if mac_address := want.extra.get("mac_address"):
        yield Hold.of_mac(location.network_id, mac_address)
    if location.subnet_id:
        yield Hold("subnet", location.subnet_id)
        if location.ip_address:
            yield Hold("address", location.subnet_id, location.ip_address)
