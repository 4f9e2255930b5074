"""Commands that explain where instances went, or would go."""

from typing import Any

from moorage.cli import files, output, times
from moorage.cli.command import Commands, Session, arg
from moorage.cli.request_options import (
    FLAVOR,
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
        _show_request(each)
        if "reason" in each:
            move = f" to move from {output.text(each['from'])}" if "from" in each else ""
            verb = "Would have refused" if each.get("shadow") else "Refused"
            print(f"{verb}{move}: {output.text(each['reason'])}")
        else:
            count = each.get("candidates")
            among = f", of {count} candidate{'' if count == 1 else 's'}" if count else ""
            print(f"{_choice(each)}{among}.")
        _show_notes(each)
        _show_reasons(each)


def _show_request(decision: dict[str, Any]) -> None:
    if uuid := decision.get("instance_uuid"):
        name = f" ({output.text(decision['name'])})" if "name" in decision else ""
        print(f"Instance {output.text(uuid)}{name}")
    if "flavor" in decision:
        operation, flavor, project = (
            output.text(decision[key]) for key in ("operation", "flavor", "project_id")
        )
        print(f"{operation.capitalize()}, with the flavor {flavor}, in the project {project}")
    if decision.get("shadow"):
        novas = f"chose {output.text(decision['nova'])}" if decision["nova"] else "claimed nothing"
        print(f"A shadow's decision, which had no effect. nova-scheduler {novas}.")


def _choice(decision: dict[str, Any]) -> str:
    host = output.text(decision["host"])
    if decision.get("shadow"):
        return f"Would have chosen {host}"
    if "from" not in decision:
        return f"Placed on {host}"
    if decision["from"] == decision["host"]:
        return f"Chose to stay on {host}"
    return f"Chose to move from {output.text(decision['from'])} to {host}"


def _show_notes(decision: dict[str, Any]) -> None:
    if cause := decision.get("cause"):
        print(f"The cause of the move: {output.text(cause)}.")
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


@commands.add(
    "why",
    arg("instance", help="An instance's id, a request's id, or the name of a server in Nova."),
    show=_show_decisions,
)
def why(session: Session, instance: str) -> Any:
    """Show the recent decisions about an instance, and their reasons. Needs no daemon."""
    from moorage.cli import history

    return history.about(session, instance)


def _operation(decision: output.Row) -> str:
    operation = decision.get("operation", "move" if "from" in decision else None)
    return output.text(operation) + (" (shadow)" if decision.get("shadow") else "")


@commands.add(
    "refusal list",
    times.SINCE,
    arg("--limit", type=int, default=50, metavar="N", help="Only the newest N. Default: 50."),
    show=output.table(
        time=lambda each: output.moment(each["at"]),
        instance=lambda each: each["instance_uuid"],
        name=lambda each: each.get("name"),
        operation=_operation,
        flavor=lambda each: each.get("flavor"),
        reason=lambda each: each["reason"],
    ),
)
def refusal_list(session: Session, since: float, limit: int) -> Any:
    """List the instances that were refused lately, with the reasons. Needs no daemon."""
    from moorage.cli import history
    from moorage.instances.decisions import MOST_FOUND

    if not 1 <= limit <= MOST_FOUND:
        raise InvalidRequest(f"--limit must be from 1 to {MOST_FOUND}")
    return history.refusals(session, since, limit)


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
    FLAVOR,
    *REQUEST,
    INVENTORY,
    show=_show_explanations,
)
def explain(session: Session, requests: str | None, inventory: str | None, **options: Any) -> Any:
    """Show where each request would go, and why. Claims nothing."""
    from moorage.placement.request import Query
    from moorage.records import conformed

    if requests is None:
        asked = scheduler(session, inventory)
        return [asked.explain(**build_request(asked=asked, **options))]
    refuse_beside_file(requests, options)
    asked, answers = scheduler(session, inventory), []
    for place, written in files.read_lines(requests):
        request = conformed(written, Query, place)
        try:
            answers.append(asked.explain(**request))
        except MoorageError as error:
            raise InvalidRequest(f"{place}: {error}") from None
    return answers
