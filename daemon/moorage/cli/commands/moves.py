"""Commands that move and resize instances."""

import time
from typing import Any

from moorage.cli import output
from moorage.cli.command import Commands, Session, arg, repeated
from moorage.cli.commands.instances import INSTANCE
from moorage.cli.request_options import NEEDS, extra_specs, given
from moorage_rpc.exceptions import InvalidRequest

commands = Commands()

_HOST = arg("--host", help="The target, which must pass the filters. Default: the best one.")
_WAIT = arg("--wait", action="store_true", help="Wait for the end, and fail if it is a revert.")
_MOVE_ID = arg("--move-id", metavar="ID", help="Fail if a later move has begun since this one.")


def _show_move(move: output.Row) -> None:
    output.table("host", "nodename", "move_id")([move])


def _is_under_way(session: Session, instance: str, move_id: str) -> bool:
    found = session.client.show_instance(instance)
    return found["state"] == "moving" and found["move_id"] == move_id


def _move(
    session: Session, instance: str, host: str | None, wait: bool, flavor: output.Row | None = None
) -> Any:
    move = session.client.move_instance(instance, host, flavor)
    if wait:
        while _is_under_way(session, instance, move["move_id"]):
            time.sleep(0.3)
        # The move has ended, so this changes nothing. It fails unless the move was confirmed.
        session.client.confirm_move(instance, move["move_id"])
    return move


@commands.add("instance move", INSTANCE, _HOST, _WAIT, show=_show_move)
def instance_move(session: Session, instance: str, host: str | None, wait: bool) -> Any:
    """Begin to move an instance. It holds both hosts until the move is confirmed or reverted."""
    return _move(session, instance, host, wait)


@commands.add(
    "instance resize",
    INSTANCE,
    arg("--vcpus", type=int, help="Default: as before."),
    arg("--memory-mb", type=int, help="Default: as before."),
    arg("--root-gb", type=int, help="Default: as before. A disk cannot shrink."),
    *NEEDS,
    repeated("--drop-trait", metavar="TRAIT", help="One that no longer matters; may be repeated."),
    _HOST,
    _WAIT,
    show=_show_move,
)
def instance_resize(
    session: Session, instance: str, host: str | None, wait: bool, **options: Any
) -> Any:
    """Begin to resize an instance. It stays on its host if it fits there."""
    flavor = given({name: options.pop(name) for name in ("vcpus", "memory_mb", "root_gb")})
    if specs := extra_specs(**options):
        flavor["extra_specs"] = specs
    if not flavor:
        raise InvalidRequest("Give a size, a resource or a trait to change")
    return _move(session, instance, host, wait, flavor)


@commands.add("instance confirm", INSTANCE, _MOVE_ID)
def instance_confirm(session: Session, instance: str, move_id: str | None) -> None:
    """End a move or a resize that is done, and free the source."""
    session.client.confirm_move(instance, move_id)


@commands.add("instance revert", INSTANCE, _MOVE_ID)
def instance_revert(session: Session, instance: str, move_id: str | None) -> None:
    """Give up a move or a resize, and free the target."""
    session.client.revert_move(instance, move_id)
