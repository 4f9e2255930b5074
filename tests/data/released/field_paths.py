"""Lists the fields that a store can hold. It runs on every release."""

import msgspec.inspect


def field_paths(store):
    """Each field's stored name, after those of its table and parents: `servers.build.error`."""
    return {
        path
        for records in store.collections
        for path in _below(records.name, msgspec.inspect.type_info(records.decode.__self__.type))
    }


def _below(path, kind):
    for field in getattr(kind, "fields", ()):
        yield f"{path}.{field.encode_name}"
        yield from _below(f"{path}.{field.encode_name}", field.type)
    inner = [getattr(kind, name, None) for name in ("item_type", "value_type", "type")]
    for each in filter(None, [*inner, *getattr(kind, "types", ())]):
        yield from _below(path, each)
