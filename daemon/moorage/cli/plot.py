"""Plots the results of `simulate`."""

from collections.abc import Sequence
from pathlib import Path

from moorage.placement.simulation import SECONDS_PER_HOUR, Outcome
from moorage_rpc.exceptions import InvalidRequest

_FORMATS = (".png", ".svg", ".pdf")


class Plot:
    """A figure and its file. Create it before simulating, so that a bad path fails at once."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        if self._path.suffix.lower() not in _FORMATS:
            raise InvalidRequest(f"--plot {path}: the name must end in {', '.join(_FORMATS)}")
        if not self._path.parent.is_dir():
            raise InvalidRequest(f"--plot {path}: there is no directory {self._path.parent}")
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise InvalidRequest("--plot needs matplotlib: install moorage[plot]") from None
        self._figure = Figure(figsize=(9, 6), layout="constrained")

    def save(self, runs: Sequence[tuple[str, Outcome]]) -> None:
        in_use, spare = self._figure.subplots(2, sharex=True)
        lines = []
        for _, outcome in runs:
            samples = outcome.samples
            hours = [(each.time_s - samples[0].time_s) / SECONDS_PER_HOUR for each in samples]
            lines += in_use.step(hours, [each.hosts for each in samples], where="post")
            spare.step(hours, [each.hosts - each.lower_bound for each in samples], where="post")
        in_use.set(ylabel="Hosts in use", ylim=(0, None))
        spare.set(ylabel="Hosts above the lower bound", ylim=(0, None))
        spare.set_xlabel("Hours since the first arrival")
        for label in in_use.legend(lines, [name for name, _ in runs]).get_texts():
            label.set_parse_math(False)
        try:
            self._figure.savefig(self._path)
        except OSError as error:
            raise InvalidRequest(f"--plot {self._path}: {error.strerror}") from None
