"""Commands for queues, modules and packages."""

from pathlib import Path
from typing import Any

from moorage.cli import files, output
from moorage.cli.command import Commands, Session, arg

commands = Commands()

_TASK = arg("task", help="The task's id.")
_MODULE = arg("module", help="The module's name.")
_PACKAGE = arg("package", help="The package's name.")


def _state(task: output.Row) -> str:
    if task["waiting_for"]:
        return f"waits for {task['waiting_for']}"
    wait = f"again in {task['retry_in']:.0f} s" if task["retry_in"] else "due"
    return f"{wait}; failure {task['failures']}: {task['last_error']}" if task["failures"] else wait


def _show_queues(queues: list[dict[str, Any]]) -> None:
    if tasks := [task for queue in queues for task in queue["tasks"]]:
        output.table("queue", "id", "type", "target", "age", state=_state)(tasks)
    busy = [queue["length"] for queue in queues if queue["length"]]
    print(f"{sum(busy)} tasks in {len(busy)} of {len(queues)} queues")


@commands.add(
    "queue list",
    arg("--watch", action="store_true", help="Refresh every second."),
    show=_show_queues,
)
def queue_list(session: Session, watch: bool) -> Any:
    """List the tasks in all queues, and why they wait."""
    if watch:
        output.watch(session.client.list_queues, _show_queues, session.is_json)
    return session.client.list_queues()


@commands.add("task retry", _TASK)
def task_retry(session: Session, task: str) -> None:
    """Run a task now."""
    session.client.retry_task(task)


@commands.add("task skip", _TASK)
def task_skip(session: Session, task: str) -> None:
    """Drop a task."""
    session.client.skip_task(task)


@commands.add(
    "module list", show=output.table("name", "version", "weight", "critical", "status", "reason")
)
def module_list(session: Session) -> Any:
    """List the modules and their status."""
    return session.client.list_modules()


@commands.add(
    "module plan",
    arg("folder", help="A folder of modules."),
    show=output.table("name", "weight", "critical", "requires", "missing"),
)
def module_plan(session: Session, folder: str) -> Any:
    """Show the order in which modules would start. Needs no daemon."""
    from moorage.modules import folders, ordering, unsupported

    modules = folders.read_modules(Path(folder))
    plan = ordering.plan(modules)
    for module in modules.values():
        module.schemas.refuse_unreadable()
        unsupported.refuse(module.folder)
    return plan


@commands.add("module enable", _MODULE)
def module_enable(session: Session, module: str) -> None:
    """Enable a module."""
    session.client.configure_module(module, enabled=True)


@commands.add(
    "module disable",
    _MODULE,
    arg("--confirm", action="store_true", help="Needed if its module.yaml asks for confirmation."),
)
def module_disable(session: Session, module: str, confirm: bool) -> None:
    """Disable a module: drop its tasks, and remove its records."""
    session.client.configure_module(module, enabled=False, confirm=confirm)


@commands.add("module configure", _MODULE, arg("file", help="JSON or YAML with its settings."))
def module_configure(session: Session, module: str, file: str) -> None:
    """Replace the settings of a module, or of `global`."""
    session.client.configure_module(module, **files.read_settings(file))


@commands.add("package list", show=output.table("name", "version", "status"))
def package_list(session: Session) -> Any:
    """List the packages."""
    return session.client.list_packages()


@commands.add(
    "package install",
    _PACKAGE,
    arg("package_version", metavar="version", help="A folder in packages_dir/PACKAGE."),
    arg("--settings", metavar="FILE", help="JSON or YAML. Default: its current settings."),
)
def package_install(
    session: Session, package: str, package_version: str, settings: str | None
) -> None:
    """Install a package, or change its version or settings."""
    given = files.read_settings(settings) if settings else {}
    session.client.install_package(package, package_version, **given)


@commands.add("package remove", _PACKAGE)
def package_remove(session: Session, package: str) -> None:
    """Remove a package and its records."""
    session.client.remove_package(package)
