"""Works out which values patches stay in force after a hook's run. No I/O."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence

import jsonpointer
import msgspec

from moorage.modules import values
from moorage.modules.records import Patch
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest

MAX_OPERATIONS = 10_000  # they are applied while the store is held
_MAX_BYTES = 4 * 2**20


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
    with contextlib.suppress(InvalidRequest):
        values.patched(applied(base, before), operations, strict=True)
        return [*before, *new, *after]
    # The new patches add under a path that an old one creates, so all the old ones must stay.
    values.patched(applied(base, old), operations, strict=True)
    return [*old, *new]


def _compacted(base: Json, patches: list[Patch], hooks: Collection[str]) -> tuple[Patch, ...]:
    """Drops the patches that no longer have an effect, so that a schedule's do not pile up."""
    document, kept = applied(base, patches), []
    writers: dict[str, set[tuple[str, str]]] = {}  # each path's later hooks and bindings
    for patch in reversed(patches):
        path, writer = patch.operation["path"], (patch.hook, patch.binding)
        prefixes = itertools.accumulate(path.split("/"), lambda left, part: f"{left}/{part}")
        later = {each for prefix in prefixes for each in writers.get(prefix, ())}
        # Keep what another binding overwrites: it counts again if that binding withdraws its patch.
        if writer in later or (later and patch.hook not in hooks):
            continue
        kept.append(patch)
        if not _is_in_list(document, path):  # in a list, `add` inserts and does not overwrite
            writers.setdefault(path, set()).add(writer)
    kept.reverse()
    idle = values.without_effect(base, [patch.operation for patch in kept])
    return tuple(
        patch
        for index, patch in enumerate(kept)
        if index not in idle or patch.operation["op"] != "remove"
    )


def _is_in_list(document: Json, path: str) -> bool:
    parent, _, last = path.rpartition("/")
    if last != "-" and not last.isdigit():
        return False
    with contextlib.suppress(jsonpointer.JsonPointerException, TypeError):
        return not isinstance(jsonpointer.resolve_pointer(document, parent), dict)
    return True
