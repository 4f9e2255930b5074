"""Draws docs/reference/performance.png from what the other benchmarks last measured."""

import json

from matplotlib.figure import Figure

from benchmarks import rig

OURS, THEIRS = "#0b6e99", "#8a8f98"


def shown(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def main():
    figures = json.loads(rig.FIGURES.read_text())
    figure = Figure(figsize=(9, 0.8 * len(figures) + 0.8), layout="constrained")
    axes = figure.subplots()
    for row, each in enumerate(figures.values()):
        ours, theirs = each["ours"], each["theirs"]
        axes.plot([ours, theirs], [row, row], color=THEIRS, linewidth=1, zorder=1)
        for seconds, name, color in ((ours, "moorage", OURS), (theirs, each["peer"], THEIRS)):
            axes.scatter(seconds, row, color=color, s=60)
            side = -1 if seconds == min(ours, theirs) else 1
            place = {"xytext": (8 * side, 0), "textcoords": "offset points", "va": "center"}
            align = "left" if side > 0 else "right"
            axes.annotate(f"{name}\n{shown(seconds)}", (seconds, row), ha=align, **place)
        axes.annotate(
            f"{theirs / ours:.0f} times", ((ours * theirs) ** 0.5, row - 0.1), ha="center"
        )
    axes.set_yticks(range(len(figures)), figures)
    axes.set(
        xscale="log", xlabel="Seconds, on a logarithmic scale", ylim=(len(figures) - 0.5, -0.5)
    )
    axes.margins(x=0.22)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(rig.ROOT / "docs/reference/performance.png", dpi=100)


if __name__ == "__main__":
    main()
