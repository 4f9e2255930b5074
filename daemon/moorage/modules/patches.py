"""Works out which values patches stay in force after a hook's run. No I/O."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

import msgspec

from moorage.modules import values
from moorage.modules.records import Patch
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest

MAX_OPERATIONS = 10_000  # they are applied while the store is held
_MAX_BYTES = 4 * 2**20

_Path = tuple[str, ...]
_Writer = tuple[str, str]  # a hook and a binding


def applied(base: Json, patches: Iterable[Patch]) -> Json:
    return values.patched(base, [patch.operation for patch in patches], strict=False)


def after_run(
    base: Json,
    old: Sequence[Patch],
    new: Sequence[Patch],
    is_replaced: Callable[[Patch], bool],
    hooks: Collection[str],
) -> tuple[Patch, ...]:
    """Returns the patches in force once `new` is written. `hooks` names the existing hooks."""
    result = _compacted(base, _joined(base, old, new, is_replaced), hooks)
    if len(result) > MAX_OPERATIONS or len(msgspec.json.encode(result)) > _MAX_BYTES:
        raise InvalidRequest(
            "the values patches that stand are past the limit of 4 MiB or "
            f"{MAX_OPERATIONS:,} operations; set a whole list instead of adding to it at each run"
        )
    return result


def _joined(
    base: Json, old: Sequence[Patch], new: Sequence[Patch], is_replaced: Callable[[Patch], bool]
) -> list[Patch]:
    """Puts the new patches in the place of those they replace, so that later ones still win."""
    operations = [patch.operation for patch in new]
    before = list(itertools.takewhile(lambda patch: not is_replaced(patch), old))
    after = [patch for patch in old[len(before) :] if not is_replaced(patch)]
    if not _counts_on_positions(new, old[len(before) :], is_replaced):
        with contextlib.suppress(InvalidRequest):
            values.patched(applied(base, before), operations, strict=True)
            return [*before, *new, *after]
    # The new patches need a path or a position that an old one makes, so all the old ones stay.
    values.patched(applied(base, old), operations, strict=True)
    return [*old, *new]


def _counts_on_positions(
    new: Sequence[Patch], passed: Sequence[Patch], is_replaced: Callable[[Patch], bool]
) -> bool:
    """Says whether `new` names an element by an index that the patches in `passed` have shifted.

    The hook saw the list with those applied. One that repeats itself has not looked at the list.
    """
    lists = {
        path[:depth]
        for op, path in map(_target, new)
        for depth, key in enumerate(path)
        if key.isdigit() and (op == "remove" or depth < len(path) - 1)
    }
    shifted = lists.intersection(path[:-1] for _, path in map(_target, passed) if _is_index(path))
    repeated = {*map(_target, new)}.intersection(map(_target, filter(is_replaced, passed)))
    return bool(shifted.difference(*(_prefixes(path) for _, path in repeated)))


def _compacted(base: Json, patches: list[Patch], hooks: Collection[str]) -> tuple[Patch, ...]:
    """Drops the patches that no longer have an effect, so that a schedule's do not pile up."""
    in_maps = values.lands_in_map(base, [patch.operation for patch in patches])
    kept, later = [], _Overwrites()
    for patch, is_in_map in zip(reversed(patches), reversed(in_maps), strict=True):
        path, writer = _target(patch)[1], (patch.hook, patch.binding)
        writers = later.writers_over(path)
        # Keep what another binding overwrites: it counts again if that binding withdraws its patch.
        if writer in writers or (writers and patch.hook not in hooks):
            continue
        kept.append(patch)
        if is_in_map or not _is_index(path):
            later.at(path).writers.add(writer)
        elif path[-1] != "-":
            # The elements shift here, so an index names another one before this patch than after.
            later.at(path[:-1]).below.clear()
    kept.reverse()
    idle = values.without_effect(base, [patch.operation for patch in kept])
    return tuple(
        patch
        for index, patch in enumerate(kept)
        if index not in idle or patch.operation["op"] != "remove"
    )


class _Overwrites:
    """A tree of the paths that later patches set or remove, with their hooks and bindings."""

    def __init__(self) -> None:
        self.writers: set[_Writer] = set()
        self.below = defaultdict[str, _Overwrites](_Overwrites)

    def at(self, path: _Path) -> "_Overwrites":
        return functools.reduce(lambda node, key: node.below[key], path, self)

    def writers_over(self, path: _Path) -> set[_Writer]:
        """Returns those that overwrite the path, or something that holds it."""
        node, writers = self, set[_Writer]()
        for key in path:
            if key not in node.below:
                break
            node = node.below[key]
            writers |= node.writers
        return writers


def _target(patch: Patch) -> tuple[str, _Path]:
    return patch.operation["op"], tuple(patch.operation["path"].split("/"))


def _prefixes(path: _Path) -> list[_Path]:
    return [path[:depth] for depth in range(len(path))]


def _is_index(path: _Path) -> bool:
    return path[-1] == "-" or path[-1].isdigit()
