"""Shows a progress bar on standard error."""

import time
from collections.abc import Iterable

from moorage.cli import output

_POLL_SECONDS = 0.3


def follow(states: Iterable[tuple[int, int, str]]) -> None:
    """Draws each state, which is how much is done, of how much, and what is happening."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as progress:
        bar = progress.add_task("Moving")
        for done, total, words in states:
            progress.update(
                bar, completed=done, total=total, description=escape(output.text(words))
            )
            time.sleep(_POLL_SECONDS)
