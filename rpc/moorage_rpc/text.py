"""Makes text safe to show: no password in a URL, and nothing that a terminal would obey."""

import re

MASK = "****"

_URL_TAIL = re.compile(r"://\S+")
_SECRET_PARAMETER = re.compile(r"(?i)([?&;][\w.-]{0,40}(?:pass|pwd|secret|token)\w{0,40}=)[^&]*")


def printable(text: str) -> str:
    r"""The text on one line, with each control or invisible character as an escape, like `\x1b`."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def mask_url(url: str) -> str:
    """The URL without its passwords. It is not parsed, since a malformed one must be masked too."""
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
    """The text without the passwords of the URLs in it."""
    return _URL_TAIL.sub(lambda found: mask_url(found[0]), text)


def shown(value: object) -> str:
    """A message or an error as one line that is fit for a log or a terminal."""
    return printable(mask_urls(str(value)))


def position(text_before: str) -> str:
    """The line and column of whatever follows this text."""
    line, column = text_before.count("\n") + 1, len(text_before) - text_before.rfind("\n")
    return f"line {line}, column {column}"


def not_utf8(path: object, error: UnicodeDecodeError) -> str:
    """The message for a whole file that could not be decoded."""
    before = error.object[: error.start].decode(errors="replace")
    return f"{path}, {position(before)}: not UTF-8 text"
