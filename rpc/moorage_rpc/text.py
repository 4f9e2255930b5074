"""Makes text safe to show: masks passwords in URLs, and escapes terminal control characters."""

import re

MASK = "****"

_URL_TAIL = re.compile(r"://\S+")
_SECRET_PARAMETER = re.compile(r"(?i)([?&;][\w.-]{0,40}(?:pass|pwd|secret|token)\w{0,40}=)[^&]*")


def printable(text: str) -> str:
    r"""Replaces each control or invisible character with an escape, such as `\x1b`."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def mask_url(url: str) -> str:
    """Masks a URL's passwords. The URL is not parsed, since a malformed one needs it too."""
    scheme, slashes, rest = url.partition("://")
    credentials, at, address = rest.rpartition("@")
    user, colon, password = credentials.partition(":")
    if not colon:
        return _SECRET_PARAMETER.sub(rf"\1{MASK}", url)
    if _SECRET_PARAMETER.search(credentials):  # the @ may be inside that parameter's value
        return f"{scheme}{slashes}{user.partition('?')[0]}:{MASK}"
    # A broker's URL repeats the user and the password for each host.
    hosts = re.findall(rf"@[\w.:\[\]-]+,{re.escape(user)}:", password)
    masked = MASK.join([f"{user}:", *hosts, at])
    return scheme + slashes + masked + _SECRET_PARAMETER.sub(rf"\1{MASK}", address)


def mask_urls(text: str) -> str:
    """Masks the passwords of all URLs in a text."""
    return _URL_TAIL.sub(lambda found: mask_url(found[0]), text)


def shown(value: object) -> str:
    """Turns a message or an error into one line that is safe for a log or a terminal."""
    return printable(mask_urls(str(value)))


def position(text_before: str) -> str:
    """Returns the line and column of whatever follows this text."""
    line, column = text_before.count("\n") + 1, len(text_before) - text_before.rfind("\n")
    return f"line {line}, column {column}"
