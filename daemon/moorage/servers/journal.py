"""The records that an external back end stores before it changes its cloud."""

from msgspec import field

from moorage.records import Json, Record


class NewPort(Record, frozen=True):
    """A port to create. Its description holds the mark, a unique text to find it again by."""

    mark: str
    fields: Json
    choices: tuple[Json, ...]  # for `fixed_ips`; the first with a free address is used


class Edit(Record, frozen=True):
    """The old and the new values of some fields of a port or a server."""

    before: Json
    after: Json


class Journal(Record, frozen=True, omit_defaults=True):
    """The changes that a build makes in the cloud, which its rollback undoes."""

    boot: Json | None = None  # the request for a new instance, if one is needed
    new_ports: tuple[NewPort, ...] = field(default=(), name="drafts")
    ports: dict[str, Edit] = {}
    floating_before: dict[str, str | None] = {}  # each floating IP's port
    fixed_before: dict[str, str] = {}  # its address on that port, which may have several
    attached_before: tuple[str, ...] = ()  # the ports that the old instance really had
    server: Edit | None = None
    applied_edits: tuple[str, ...] = field(default=(), name="made")  # by their calls' keys
    is_skipped: bool = False


class SentCall(Record, frozen=True):
    """A call whose effect has not been seen yet. It is not repeated before `until`."""

    key: str
    until: float
    tries: int = 1
    is_accepted: bool = False
