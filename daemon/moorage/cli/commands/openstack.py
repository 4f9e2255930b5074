"""Commands for working beside a real OpenStack."""

import json
from typing import Any

from moorage.cli import output, times
from moorage.cli.command import Commands, Session, arg
from moorage_rpc import private_files
from moorage_rpc.text import mask_urls

commands = Commands()


@commands.add("doctor", show=output.table("subject", "verdict", "detail"))
def doctor(session: Session) -> Any:
    """Say what moorage supports and can reach: Nova, Neutron, the broker and its database."""
    from moorage.service.doctor import examine

    findings = list(examine(session.conf))
    session.status = int(any(verdict not in ("ok", "note") for _, verdict, _ in findings))
    return [
        {"subject": subject, "verdict": verdict, "detail": mask_urls(detail)}
        for subject, verdict, detail in findings
    ]


def _show_inventory(inventory: Any) -> None:
    if inventory is not None:
        print(json.dumps(inventory, indent=2))


@commands.add(
    "inventory export",
    arg("file", nargs="?", help="Where to write it. Default: standard output."),
    arg("--from-nova", action="store_true", required=True, help="Read Nova and Placement."),
    show=_show_inventory,
)
def inventory_export(session: Session, file: str | None, from_nova: bool) -> Any:
    """Write a real cloud as an inventory, for explain, capacity and simulate. Needs no daemon."""
    from moorage.openstack.nova.view.export import export_inventory

    inventory = export_inventory(session.conf)
    if file is None:
        return inventory
    with open(file, "w", opener=private_files.opener) as out:
        json.dump(inventory, out, indent=2)
    return None


def _show_report(report: dict[str, Any]) -> None:
    if not report["compared"]:
        print("No request has been compared yet.")
        return
    print("moorage agrees with Nova on {agreement:.1%} of {compared} instances.".format(**report))
    if report["differences"]:
        output.table("instance_uuid", "nova", "moorage", "difference")(report["differences"])
    if report["weighers"]:
        print()
        output.print_table(["weigher", "differences"], report["weighers"].items())


@commands.add("shadow report", times.SINCE, show=_show_report)
def shadow_report(session: Session, since: float) -> Any:
    """Show how far moorage agrees with nova-scheduler, and the reason for each difference."""
    from moorage.cli import history

    return history.source(session).report_shadow(since)
