"""The stored records of a server."""

from collections.abc import Iterator

from msgspec import field

from moorage.networks.records import Location, Origin, Port, Reservation
from moorage.records import Json, Record
from moorage.servers.journal import Journal, SentCall
from moorage.servers.spec import Item, ServerSpec


class NicRequest(Record, frozen=True, omit_defaults=True):
    """An item of `networks`, with ids in place of names."""

    location: Location
    port_id: str | None = None  # of a port that the caller supplies
    floating_ip: str | None = None
    extra: Json = {}
    tag: str | None = None

    @classmethod
    def of(cls, item: Item, location: Location, port_id: str | None = None) -> "NicRequest":
        return cls(location, port_id, item.floating_ip, item.port_extra_properties or {}, item.tag)


class DesiredServer(Record, frozen=True):
    """A validated request. An external back end resolves its names only when the task begins."""

    spec: ServerSpec
    nic_requests: tuple[NicRequest, ...] = field(name="wants")
    after: tuple[str, ...] = ()  # the servers whose work must succeed first
    move_id: str | None = None  # of the resize that was begun for it


class Nic(Record, frozen=True, omit_defaults=True):
    request: NicRequest = field(name="want")
    port_id: str  # or the port's mark, until an external back end has created it
    # An external back end's port and floating IP, as they were last applied.
    port: Port | None = None
    floating_address: str | None = None

    @property
    def is_owned(self) -> bool:
        return self.request.port_id is None


class ServerInstance(Record, frozen=True, omit_defaults=True):
    """One machine of a server, until a replacement. It has its claim's id, or Nova's."""

    id: str
    spec: ServerSpec
    host: str
    nodename: str
    nics: tuple[Nic, ...] = ()
    mark: str | None = None  # the tag by which an external back end finds it
    project_id: str | None = None  # of the credentials that an external back end made it with
    network_names: dict[str, str] = {}  # by id, of an external back end's networks


class Build(Record, frozen=True, omit_defaults=True):
    """An instance that is being built or changed, and what a rollback needs."""

    instance: ServerInstance
    ports_before: tuple[Port, ...]  # the old instance's, as a rollback restores them
    tried: tuple[tuple[str, str], ...] = ()
    error: str | None = None  # set once the attempt on this host has failed
    journal: Journal | None = None  # only an external back end has one


class Leftover(Record, frozen=True, omit_defaults=True):
    """An instance or ports that the server no longer uses, and that may still exist."""

    instance_id: str  # empty if only ports are left
    host: str
    port_ids: tuple[str, ...] = ()  # its own ports in an external back end
    # Of a failed build: the existing volumes that it may have attached, and those of them that an
    # ordinary termination would delete.
    volume_keys: tuple[str, ...] = ()
    keep_volumes: tuple[str, ...] = ()

    @classmethod
    def of_failed(cls, built: ServerInstance) -> "Leftover":
        devices = built.spec.block_devices
        keep = tuple(d.volume_id for d in devices if d.volume_id and d.delete_on_termination)
        return cls(built.id, built.host, (), built.spec.volume_keys, keep)


class Server(Record, frozen=True, omit_defaults=True):
    """A server, with all that its task needs to go on after a crash. The id is its name."""

    id: str
    next_instance_id: str
    current: ServerInstance | None = None
    desired: DesiredServer | None = field(default=None, name="wish")  # a request not yet begun
    build: Build | None = None
    leftover: Leftover | None = None
    is_deleting: bool = field(default=False, name="is_doomed")
    # The notification to send once the leftover is gone.
    pending_event: str | None = field(default=None, name="unannounced")
    fault: str | None = None
    is_external: bool = field(default=False, name="in_openstack")
    sent: SentCall | None = None
    # A server with neither of these was stored before servers recorded who had asked for them.
    origin: Origin | None = None
    is_standalone: bool = False  # it was applied by hand or by a module

    @property
    def home(self) -> str:
        """Where the server is, for messages."""
        return "OpenStack" if self.is_external else "moorage's own networks"

    @property
    def claimed_instances(self) -> list[ServerInstance]:
        """The instances that have their claim and ports in moorage's own records."""
        return [] if self.is_external else self.instances

    @property
    def instances(self) -> list[ServerInstance]:
        """The current instance, and the one that is being built."""
        return [each for each in (self.current, self.build and self.build.instance) if each]

    @property
    def instance_id(self) -> str:
        return self.instances[0].id if self.instances else self.next_instance_id

    @property
    def status(self) -> str:
        if self.is_deleting:
            return "BUILD" if self.desired else "DELETING"
        if self.desired or self.build or self.pending_event:
            is_new = self.current is None or self.pending_event == "server.create.end"
            return "BUILD" if is_new else "UPDATING"
        return "ACTIVE" if self.current else "ERROR"

    @property
    def is_changing(self) -> bool:
        return self.status in ("BUILD", "UPDATING")

    @property
    def specs(self) -> list[ServerSpec]:
        """The specs of its instances and of its waiting request, oldest first."""
        return [each.spec for each in (*self.instances, self.desired) if each]

    @property
    def secrets(self) -> set[str]:
        return {secret for spec in self.specs for secret in spec.secrets}

    def restarted(self) -> "Server":
        """Makes the new record of a server that was requested again during its deletion."""
        kept = ("desired", "is_external", "origin", "is_standalone")
        return Server(self.id, self.next_instance_id, **{key: getattr(self, key) for key in kept})

    def reservations(self) -> set[Reservation]:
        """The ports, addresses and volumes that it has, has requested, or needs for a rollback."""
        nics = [nic for each in self.instances for nic in each.nics]
        requests = [nic.request for nic in nics]
        requests += self.desired.nic_requests if self.desired else ()
        reserved = {each for request in requests for each in _reservations(request)}
        reserved |= {Reservation("volume", key) for spec in self.specs for key in spec.volume_keys}
        if self.is_external:  # Neutron guards the rest, but a port between two instances looks free
            ports = {Reservation("port", nic.port_id) for nic in nics}
            return ports | {e for e in reserved if e.kind in ("port", "floating IP", "volume")}
        before = self.build.ports_before if self.build else ()
        return reserved | {Reservation.of_mac(port.network_id, port.mac_address) for port in before}


def _reservations(request: NicRequest) -> Iterator[Reservation]:
    location = request.location
    yield Reservation("network", location.network_id)
    if request.port_id:
        yield Reservation("port", request.port_id)
    if request.floating_ip:
        yield Reservation("floating IP", request.floating_ip)
    if mac_address := request.extra.get("mac_address"):
        yield Reservation.of_mac(location.network_id, mac_address)
    if location.subnet_id:
        yield Reservation("subnet", location.subnet_id)
        if location.ip_address:
            yield Reservation("address", location.subnet_id, location.ip_address)
