"""What is written down before an OpenStack cloud is changed, so that nothing is lost in it."""

from moorage.records import Json, Record

MARK_PREFIX = "moorage-"


class Draft(Record, frozen=True):
    """A port that is to be created. Its description is the mark by which it is found again."""

    mark: str
    fields: Json
    choices: tuple[Json, ...]  # for `fixed_ips`; the first that has room is used


class Edit(Record, frozen=True):
    """Some fields of one thing in the cloud, as they were and as they are to be."""

    before: Json
    after: Json


class Journal(Record, frozen=True, omit_defaults=True):
    """All that a build does to the cloud, and so all that its rollback undoes."""

    boot: Json | None = None  # what Nova is asked for, unless the instance stays
    drafts: tuple[Draft, ...] = ()
    ports: dict[str, Edit] = {}
    floating_before: dict[str, str | None] = {}  # the port that each floating IP led to
    fixed_before: dict[str, str] = {}  # and the address of that port, which may have several
    attached_before: tuple[str, ...] = ()  # the ports that the old instance really had
    server: Edit | None = None
    made: tuple[str, ...] = ()  # the keys of the edits that have been answered
    is_skipped: bool = False


class Sent(Record, frozen=True):
    """A call whose effect has not been seen yet. It is not repeated before `until`."""

    key: str
    until: float
    tries: int = 1
    is_accepted: bool = False
