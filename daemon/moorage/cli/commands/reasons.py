"""Commands that explain where instances went, or would go."""

from typing import Any

from moorage.cli import files, output
from moorage.cli.command import Commands, Session, arg
from moorage.cli.commands.instances import INSTANCE
from moorage.cli.request_options import (
    INVENTORY,
    REQUEST,
    build_request,
    refuse_beside_file,
    scheduler,
)
from moorage_rpc.exceptions import InvalidRequest, MoorageError

commands = Commands()


def _show_decisions(decisions: list[dict[str, Any]]) -> None:
    for each in decisions:
        print(f"{output.moment(each['at'])}  {output.text(each['request_id'])}")
        if "reason" in each:
            move = f" to move from {output.text(each['from'])}" if "from" in each else ""
            print(f"Refused{move}: {output.text(each['reason'])}")
        else:
            count = each["candidates"]
            print(f"{_choice(each)}, of {count} candidate{'' if count == 1 else 's'}.")
        _show_notes(each)
        _show_reasons(each)


def _choice(decision: dict[str, Any]) -> str:
    host = output.text(decision["host"])
    if "from" not in decision:
        return f"Placed on {host}"
    if decision["from"] == decision["host"]:
        return f"Chose to stay on {host}"
    return f"Chose to move from {output.text(decision['from'])} to {host}"


def _show_notes(decision: dict[str, Any]) -> None:
    if count := decision.get("chosen_last"):
        print(f"Hosts ranked last, since they have resources that it does not use: {count}.")
    if ignored := decision.get("ignored"):
        print(f"No enabled filter reads: {output.text(ignored)}")


def _show_reasons(decision: dict[str, Any]) -> None:
    if steps := decision.get("filters"):
        print()
        output.print_table(["filter", "hosts before", "after"], (s.values() for s in steps))
    if shares := decision.get("weighers"):
        print()
        output.print_table(["weigher", "share"], [*shares.items(), ("all", sum(shares.values()))])
    print()


@commands.add("why", INSTANCE, show=_show_decisions)
def why(session: Session, instance: str) -> Any:
    """Show the recent decisions about an instance, and their reasons."""
    return session.client.list_decisions(instance)


def _show_explanations(answers: list[dict[str, Any]]) -> None:
    for number, each in enumerate(answers, 1):
        hosts = each["destinations"] and [host for host, _ in each["destinations"]]
        print(f"Request {number}: {output.text(hosts or each['reason'])}")
        _show_notes(each)
        if each["ranking"]:
            print()
            output.print_table(["host", "node", "weight"], each["ranking"][:5])
        _show_reasons(each)


@commands.add(
    "explain",
    arg(
        "requests",
        nargs="?",
        help="JSON Lines: the arguments of select_destinations on each line. "
        "Default: one request, made from the options.",
    ),
    *REQUEST,
    INVENTORY,
    show=_show_explanations,
)
def explain(session: Session, requests: str | None, inventory: str | None, **options: Any) -> Any:
    """Show where each request would go, and why. Claims nothing."""
    from moorage.placement.request import Query
    from moorage.records import parse

    if requests is None:
        request = build_request(**options)
        return [scheduler(session, inventory).explain(**request)]
    refuse_beside_file(requests, options)
    asked, answers = scheduler(session, inventory), []
    for place, request in files.read_lines(requests):
        parse(request, Query, place)
        try:
            answers.append(asked.explain(**request))
        except MoorageError as error:
            raise InvalidRequest(f"{place}: {error}") from None
    return answers
