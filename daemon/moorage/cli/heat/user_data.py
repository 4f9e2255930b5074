"""Writes the text of an `OS::Heat::CloudConfig` and of an `OS::Heat::MultipartMime`.

The same input always gives the same text, because a change of user data replaces a server.
"""

import email
import hashlib
import math
import posixpath
from collections.abc import Iterable
from email.message import Message
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from typing import Any, Literal

import yaml

from moorage import scalars
from moorage.records import Json, Label, Record


class _Dumper(yaml.SafeDumper):
    """Writes values so that cloud-init's YAML 1.1 reader gets what it would get from Heat."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        style = "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", str(text), style)

    def represent_number(self, number: float) -> yaml.Node:
        """Writes a number as it was typed, so that `0644` is still octal."""
        tag = self.resolve(yaml.ScalarNode, str(number), (True, False))  # type: ignore[no-untyped-call]
        if tag.endswith(("int", "float")):
            return self.represent_scalar(tag, str(number))
        return self.represent_data(scalars.conform(number))  # such as true, or JSON's 1e3


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_multi_representer(str, _Dumper.represent_text)
_Dumper.add_multi_representer(int, _Dumper.represent_number)
_Dumper.add_multi_representer(float, _Dumper.represent_number)


def cloud_config(mapping: Json | None) -> str:
    return "#cloud-config\n" + yaml.dump(mapping or {}, Dumper=_Dumper, width=math.inf)


class Part(Record, frozen=True, forbid_unknown_fields=True):
    """An item of `parts`, with the text itself as its `config`."""

    config: str
    filename: Label | None = None
    type: Literal["text", "multipart"] | None = None
    subtype: Label | None = None


def multipart(parts: Iterable[Part]) -> str:
    """Joins parts into one MIME message, or raises `ValueError`."""
    messages = [message for part in parts for message in _messages(part)]
    # No part can hold the boundary, since it would have to hold its own hash.
    digest = hashlib.sha256("".join(each.as_string() for each in messages).encode()).hexdigest()
    return MIMEMultipart(boundary=f"==============={digest[:32]}==", _subparts=messages).as_string()


def _messages(part: Part) -> list[Message]:
    if part.type != "multipart":
        return [_text_message(part.config, part.subtype, part.filename)]
    if not part.config.strip():
        return []
    if not (whole := email.message_from_string(part.config)).is_multipart():
        raise ValueError("a part has the type multipart, but is not a multipart MIME message")
    return [_inner_message(each) for each in whole.walk() if not each.is_multipart()]


def _inner_message(message: Message) -> Message:
    if message.get("Content-Transfer-Encoding", "").lower() in ("base64", "quoted-printable"):
        return message  # its headers say how to decode it
    text = str(message.get_payload())
    return _text_message(text, message.get_content_subtype(), message.get_filename())


def _text_message(text: str, subtype: str | None, filename: str | None) -> Message:
    # As in Heat, the default subtype is the file's name without its extension.
    subtype = subtype or posixpath.splitext(filename or "")[0] or "plain"
    message = MIMEText(text, subtype, "us-ascii" if text.isascii() else "utf-8")
    if filename:
        message.add_header("Content-Disposition", "attachment", filename=filename)
    return message
