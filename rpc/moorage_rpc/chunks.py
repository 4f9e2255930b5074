"""Adapts the size of a large call to what its server can answer in time."""

_STEPS_TO_LARGEST = 8


class ChunkSize:
    """The number of records in one call. It halves at a timeout, and grows back in steps."""

    def __init__(self, largest: int, smallest: int = 1) -> None:
        self.size = self._largest = largest
        self._smallest, self._has_shrunk, self._is_reduced = smallest, False, False

    @property
    def limit(self) -> int | None:
        """The size, for a call that has no limit while the server keeps up."""
        return self.size if self._is_reduced else None

    def shrink(self, asked: int | None = None) -> None:
        """Takes half of what was asked for in vain, which may be less than a full chunk."""
        self.size = max(self._smallest, min(self.size, asked or self.size) // 2)
        self._has_shrunk = self._is_reduced = True

    def end_round(self) -> None:
        """Grows after a whole round with no timeout. A size that is too large costs a timeout."""
        if not self._has_shrunk:
            step = max(1, self._largest // _STEPS_TO_LARGEST)
            self.size = min(self._largest, self.size + step)
            self._is_reduced = self.size < self._largest
        self._has_shrunk = False
