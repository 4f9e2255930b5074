"""Heat's functions that depend on their arguments alone.

Each takes resolved arguments, and raises `ValueError` or `LookupError` for bad ones.
"""

from collections.abc import Callable
from typing import Any

from moorage.cli.heat import collection_functions, text_functions
from moorage.cli.heat.budget import Budget

PURE: dict[str, Callable[[Any, Budget], Any]] = {
    "str_replace": text_functions.str_replace,
    "str_replace_strict": text_functions.str_replace_strict,
    "str_replace_vstrict": text_functions.str_replace_vstrict,
    "str_split": text_functions.str_split,
    "list_join": text_functions.list_join,
    "digest": text_functions.digest,
    "make_url": text_functions.make_url,
    "list_concat": collection_functions.list_concat,
    "list_concat_unique": collection_functions.list_concat_unique,
    "filter": collection_functions.filter_list,
    "map_merge": collection_functions.map_merge,
    "map_replace": collection_functions.map_replace,
    "repeat": collection_functions.repeat,
    "equals": collection_functions.equals,
    "contains": collection_functions.contains,
    "Fn::Base64": text_functions.fn_base64,
    "Fn::Join": text_functions.fn_join,
    "Fn::Split": text_functions.fn_split,
    "Fn::Replace": text_functions.fn_replace,
    "Fn::Select": collection_functions.fn_select,
    "Fn::MemberListToMap": collection_functions.fn_member_list_to_map,
}
