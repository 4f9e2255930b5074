"""Makes the value of an `OS::Heat::RandomString`."""

import secrets
import string
from typing import Annotated, Literal

import msgspec

from moorage.records import Record

_Size = Annotated[int, msgspec.Meta(ge=1, le=512)]
_ClassName = Literal[
    "lettersdigits", "letters", "lowercase", "uppercase", "digits", "hexdigits", "octdigits"
]
_CLASSES = {
    "lettersdigits": string.ascii_letters + string.digits,
    "letters": string.ascii_letters,
    "lowercase": string.ascii_lowercase,
    "uppercase": string.ascii_uppercase,
    "digits": string.digits,
    "hexdigits": string.digits + "ABCDEF",
    "octdigits": string.octdigits,
}


class CharacterClass(Record, frozen=True, forbid_unknown_fields=True):
    """An item of `character_classes`."""

    name: _ClassName | None = msgspec.field(default=None, name="class")
    min: _Size | None = None


class CharacterSequence(Record, frozen=True, forbid_unknown_fields=True):
    """An item of `character_sequences`."""

    sequence: Annotated[str, msgspec.Meta(min_length=1)]
    min: _Size | None = None


class RandomStringSpec(Record, frozen=True, forbid_unknown_fields=True):
    """The properties of an `OS::Heat::RandomString`. Null stands for the default."""

    length: _Size | None = None
    sequence: _ClassName | None = None
    character_classes: list[CharacterClass] | None = None
    character_sequences: list[CharacterSequence] | None = None
    salt: str | None = None  # only there to be changed, which asks for a new value

    def __post_init__(self) -> None:
        if not (groups := self.groups):
            raise ValueError("character_classes and character_sequences are both empty")
        if (needed := sum(least for _, least in groups)) > self.size:
            raise ValueError(f"length is {self.size}, but the minimums add up to {needed}")

    @property
    def size(self) -> int:
        return self.length or 32

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The sets of characters to draw from, each with the least number to take from it."""
        classes = list(self.character_classes or ())
        # As in Heat, letters and digits are the default even beside character_sequences.
        if self.sequence or self.character_classes is None:
            classes.append(CharacterClass(self.sequence))
        return [
            *((_CLASSES[each.name or "lettersdigits"], each.min or 1) for each in classes),
            *((each.sequence, each.min or 1) for each in self.character_sequences or ()),
        ]


def generate(spec: RandomStringSpec) -> str:
    random, groups = secrets.SystemRandom(), spec.groups
    chosen = [each for group, least in groups for each in _drawn(group, least)]
    chosen += _drawn("".join(group for group, _ in groups), spec.size - len(chosen))
    random.shuffle(chosen)
    return "".join(chosen)


def _drawn(characters: str, count: int) -> list[str]:
    distinct = list(set(characters))  # a character that is listed twice is no likelier
    return [secrets.choice(distinct) for _ in range(count)]
