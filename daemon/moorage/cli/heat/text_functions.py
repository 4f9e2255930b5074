"""Heat's functions that make text, or take it apart."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any
from urllib import parse

from moorage.cli.heat.budget import Budget
from moorage.cli.heat.operands import (
    as_index,
    as_list,
    as_text,
    in_heat,
    kind_of,
    named,
    printed,
    unpacked,
)
from moorage.records import Json

_URL_TEXTS = "scheme", "username", "password", "host", "path", "fragment"
_PORT = re.compile(r"0*[1-9][0-9]{0,4}")


def _scalar_text(value: Any, what: str) -> str:
    return "" if value is None else as_text(value, what)


def _any_text(value: Any, budget: Budget) -> str:
    """Returns the text to insert for a value: JSON for a list or map."""
    if not isinstance(value, dict | list):
        return _scalar_text(value, "a value")
    budget.spend_on(value)
    return json.dumps(in_heat(value), sort_keys=True)


def _params(params: Any, text_of: Callable[[Any], str]) -> dict[str, str]:
    if not isinstance(params, dict):
        raise ValueError(f"params must be a map, not {kind_of(params)}")
    if "" in params:
        raise ValueError("a key of params is empty")
    return {as_text(key): text_of(value) for key, value in params.items()}


def _replace(template: Any, params: dict[str, str], budget: Budget) -> tuple[str, list[str]]:
    """Replaces each key everywhere, the longest first, and also returns the keys not found.

    Inserted text is never replaced again.
    """
    # The template's own text is at the even places, and inserted text at the odd ones.
    pieces, missing = [as_text(template, "the template")], []
    with budget.matching():
        for key in sorted(params, key=lambda each: (-len(each), each)):
            if not (count := sum(piece.count(key) for piece in pieces[::2])):
                missing.append(key)
                continue
            budget.spend(count, count * len(params[key]))
            earlier, pieces = pieces, []
            for place, piece in enumerate(earlier):
                first, *rest = [piece] if place % 2 else piece.split(key)
                pieces.append(first)
                for each in rest:
                    pieces += params[key], each
    return "".join(pieces), missing


def _str_replace(arguments: Any, budget: Budget) -> tuple[str, list[str]]:
    template, params = named(arguments, "template", "params")
    return _replace(template, _params(params, lambda each: _any_text(each, budget)), budget)


def str_replace(arguments: Any, budget: Budget) -> str:
    return _str_replace(arguments, budget)[0]


def str_replace_strict(arguments: Any, budget: Budget) -> str:
    text, missing = _str_replace(arguments, budget)
    if missing:
        raise ValueError(f"these params are not in the template: {', '.join(missing)}")
    return text


def str_replace_vstrict(arguments: Any, budget: Budget) -> str:
    text = str_replace_strict(arguments, budget)
    if empty := [key for key, each in arguments["params"].items() if each in (None, "", [], {})]:
        raise ValueError(f"these params are null or empty: {', '.join(empty)}")
    return text


def fn_replace(arguments: Any, budget: Budget) -> str:
    params, template = unpacked(arguments, "params", "template")
    texts = _params(params, lambda each: _scalar_text(each, "each value of params"))
    return _replace(template, texts, budget)[0]


def _join(separator: Any, texts: list[str], budget: Budget) -> str:
    between = as_text(separator, "the separator")
    budget.spend(characters=len(between) * len(texts) + sum(map(len, texts)))
    return between.join(texts)


def list_join(arguments: Any, budget: Budget) -> str:
    match arguments:
        case [separator, *lists] if lists:
            # As in Heat, anything empty is passed over, such as the "" of a missing path.
            lists = [as_list(each or None, "each argument after the separator") for each in lists]
            budget.spend(sum(map(len, lists)))
            texts = [_any_text(item, budget) for each in lists for item in each]
            return _join(separator, texts, budget)
    raise ValueError("it takes a separator and one or more lists")


def fn_join(arguments: Any, budget: Budget) -> str:
    separator, items = unpacked(arguments, "separator", "list")
    texts = [_scalar_text(each, "each item") for each in as_list(items, "the second argument")]
    return _join(separator, texts, budget)


def _split(separator: Any, value: Any, budget: Budget) -> list[str]:
    between, text = as_text(separator, "the separator"), as_text(value, "the value to split")
    if not between:
        raise ValueError("the separator is empty")
    budget.spend(text.count(between))
    return text.split(between)


def _words(value: Any, budget: Budget) -> list[str]:
    text = as_text(value, "the value to split")
    for _ in re.finditer(r"\S+", text):
        budget.spend(1)
    return text.split()


def str_split(arguments: Any, budget: Budget) -> Any:
    match arguments:
        case [_, None, *_]:
            return None
        case [separator, text, *rest]:
            parts = _words(text, budget) if separator is None else _split(separator, text, budget)
            if not rest:
                return parts
            if (index := as_index(rest[0])) not in range(-len(parts), len(parts)):
                raise LookupError(f"there is no element {index}: the text has {len(parts)}")
            return parts[index]
    raise ValueError("it takes a separator, a text and perhaps an index")


def fn_split(arguments: Any, budget: Budget) -> list[str]:
    separator, text = unpacked(arguments, "separator", "text")
    return _split(separator, text, budget)


def fn_base64(arguments: Any, budget: Budget) -> str:
    """Returns the text unchanged, as Heat does: user data is encoded on its way to Nova."""
    return as_text(arguments, "the argument")


def digest(arguments: Any, budget: Budget) -> str:
    name, value = unpacked(arguments, "algorithm", "text")
    algorithm, text = as_text(name, "the algorithm").lower(), as_text(value)
    if algorithm not in hashlib.algorithms_available or algorithm.startswith("shake"):
        raise ValueError(f"there is no algorithm {name}; use one such as sha256 or sha512")
    budget.spend(characters=len(text))
    try:
        return hashlib.new(algorithm, text.encode("latin-1")).hexdigest()
    except UnicodeEncodeError:
        raise ValueError("the text has a character outside Latin-1") from None


def make_url(arguments: Any, budget: Budget) -> str:
    if not isinstance(arguments, dict):
        raise ValueError(f"it takes a map, not {kind_of(arguments)}")
    if unknown := arguments.keys() - {*_URL_TEXTS, "port", "query"}:
        raise ValueError(f"a URL has no part {', '.join(sorted(unknown))}")
    if not isinstance(query := arguments.get("query", {}), dict):
        raise ValueError(f"query must be a map, not {kind_of(query)}")
    budget.spend_on(arguments)
    scheme, username, password, host, path, fragment = (
        as_text(arguments.get(key, ""), key) for key in _URL_TEXTS
    )
    if ":" in scheme:
        raise ValueError("scheme must have no colon")
    with budget.matching():
        authority = _credentials(username, password) + _host(host) + _port(arguments)
        fields = parse.urlencode({key: printed(each) for key, each in query.items()}, safe="/")
        return parse.urlunsplit(
            (scheme, authority, parse.quote(path), fields, parse.quote(fragment))
        )


def _credentials(username: str, password: str) -> str:
    parts = (username, password) if password else (username,)
    return ":".join(parse.quote(each, safe="") for each in parts) + "@" if any(parts) else ""


def _host(host: str) -> str:
    is_bracketed = host.startswith("[") and host.endswith("]")
    quoted = parse.quote(host[1:-1] if is_bracketed else host, safe=":")
    return f"[{quoted}]" if ":" in quoted else quoted


def _port(parts: Json) -> str:
    if "port" not in parts:
        return ""
    if not _PORT.fullmatch(port := printed(parts["port"])) or int(port.lstrip("0")) > 65535:
        raise ValueError("port must be a whole number from 1 to 65535")
    return f":{port}"
