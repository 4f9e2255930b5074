"""Plots the results of `simulate`, and what a plan does to the hosts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from moorage.placement.simulation import SECONDS_PER_HOUR, Outcome
from moorage_rpc.exceptions import InvalidRequest

_FORMATS = (".png", ".svg", ".pdf")
_MOST_NAMES = 60


class Plot:
    """A figure and its file. Create it before the work, so that a bad path fails at once."""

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

    def save_runs(self, runs: Sequence[tuple[str, Outcome]]) -> None:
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
        self._save()

    def save_plan(self, title: str, memory_use: Sequence[Mapping[str, Any]]) -> None:
        """Draws each host's use of memory before and after, with the fullest at the end first."""
        hosts = sorted(memory_use, key=lambda host: (-host["after"], -host["before"], host["host"]))
        panels, edges = self._figure.subplots(2, sharex=True, sharey=True), range(len(hosts) + 1)
        for panel, moment in zip(panels, ("before", "after"), strict=True):
            if hosts:
                panel.stairs([host[moment] for host in hosts], edges, fill=True)
            panel.set_ylabel(f"Memory in use {moment} (%)")
        if len(hosts) <= _MOST_NAMES:
            middles, names = [n + 0.5 for n in edges[:-1]], [host["host"] for host in hosts]
            panels[1].set_xticks(middles, names, rotation=90, parse_math=False)
        panels[1].set_xlabel("Hosts")
        self._figure.suptitle(title, parse_math=False)
        self._save()

    def _save(self) -> None:
        try:
            self._figure.savefig(self._path)
        except OSError as error:
            raise InvalidRequest(f"--plot {self._path}: {error.strerror}") from None
