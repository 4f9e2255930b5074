"""The RPC methods for queues, modules and packages."""

from moorage.components import Components
from moorage.db.transaction import Transaction
from moorage.messaging.methods import listing
from moorage.records import Json, Name, Positive


class QueuesEndpoint:
    """Queues, modules and packages"""

    def __init__(self, components: Components) -> None:
        self._queues, self._modules = components.queues, components.modules

    @listing
    def list_queues(self, limit: Positive = 10_000) -> list[Json]:
        """Lists all queues with up to `limit` tasks each. Returns `[{name, length, tasks}]`."""
        return self._queues.listing(limit)

    def retry_task(self, tx: Transaction, task_id: str) -> None:
        """Runs a task now, or as soon as its queue's running task ends."""
        self._queues.to_front(tx, [self._queues.retry(tx, self._queues.get(task_id))])

    def skip_task(self, tx: Transaction, task_id: str) -> None:
        """Drops a task, and stops it if it is running."""
        self._queues.skip(tx, self._queues.get(task_id))

    def list_modules(self) -> list[Json]:
        """Lists the modules. Returns `[{name, enabled, status, reason}]`.

        `status` is `pending`, `ready`, `error` or `disabled`.
        """
        return self._modules.listing()

    def configure_module(
        self,
        tx: Transaction,
        name: Name,
        enabled: bool | None = None,
        settings: Json | None = None,
        confirm: bool = False,
        as_typed: Json | None = None,
    ) -> None:
        """Stores a module's `enabled` flag and settings. The name `global` sets global values.

        Disabling a module needs `confirm` if its `module.yaml` says so. `as_typed` tells
        templates how a setting was typed, such as `{"image": "22.10"}` for `{"image": 22.1}`.
        """
        self._modules.configure(tx, name, enabled, settings, confirm, as_typed or {})

    def install_package(
        self,
        tx: Transaction,
        name: Name,
        version: Name,
        settings: Json | None = None,
        as_typed: Json | None = None,
    ) -> None:
        """Queues the installation of `packages_dir/NAME/VERSION`, and cancels another version's."""
        self._modules.packages.install(tx, name, version, settings, as_typed or {})

    def remove_package(self, tx: Transaction, name: str) -> None:
        """Cancels the package's tasks, and queues the removal of its records."""
        self._modules.packages.remove(tx, name)

    def list_packages(self) -> list[Json]:
        """Lists packages as `[{name, version, status}]`: `pending`, `ready` or `removing`."""
        packages = sorted(self._modules.packages.records.all(), key=lambda each: each.id)
        return [{"name": p.id, "version": p.version, "status": p.status} for p in packages]
