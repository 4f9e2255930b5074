"""The command that replays a trace of VMs offline."""

from typing import Any

from moorage.cli import output
from moorage.cli.command import Commands, Session, arg, repeated

commands = Commands()


def _show(result: dict[str, Any]) -> None:
    runs = result.get("runs", [result])
    measures = ([name.replace("_", " "), *(run[name] for run in runs)] for name in runs[0])
    output.print_table(["measure", *(f"run {n}" for n in range(1, len(runs) + 1))], measures)


@commands.add(
    "simulate",
    arg("--inventory", required=True, metavar="FILE", help="The hosts, as CSV, JSON or YAML."),
    arg(
        "--trace",
        required=True,
        metavar="CSV",
        help="VMs with created_s, deleted_s, vcpus and memory_mb. It may be a .gz file.",
    ),
    repeated("--compare", metavar="CONF", help="Also try this configuration. May be repeated."),
    arg("--plot", metavar="FILE", help="Draw the hosts in use, as .png, .svg or .pdf."),
    show=_show,
)
def simulate(
    session: Session, inventory: str, trace: str, compare: list[str], plot: str | None
) -> Any:
    """Replay a trace of VMs offline, and compare configurations."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    from moorage.cli.inventory.formats import read_inventory
    from moorage.cli.offline import checked_cluster
    from moorage.cli.plot import Plot
    from moorage.cli.trace import read_trace
    from moorage.placement.simulation import Simulation
    from moorage.service import configuration

    figure = Plot(plot) if plot else None
    cloud = read_inventory(inventory)
    checked_cluster(session.conf, cloud, inventory)
    confs = [(", ".join(session.conf.config_file) or "defaults", session.conf)]
    confs += [(path, configuration.load([f"--config-file={path}"])) for path in compare]
    simulations = [(name, Simulation(conf, cloud)) for name, conf in confs]
    vms = read_trace(trace)

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        runs = [
            (name, simulation.replay(progress.track(vms, description=escape(output.text(name)))))
            for name, simulation in simulations
        ]
    if figure:
        figure.save_runs(runs)
    summaries = [{"config": name, **outcome.summary()} for name, outcome in runs]
    return summaries[0] | ({"runs": summaries} if compare else {})
