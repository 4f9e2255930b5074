"""The RPC methods behind the `template` commands."""

import contextlib

from moorage.components import Components
from moorage.db.transaction import Transaction
from moorage.messaging.methods import listing
from moorage.records import Json
from moorage.servers.stacks.records import StackSpec


class StacksEndpoint:
    """Stacks"""

    def __init__(self, components: Components) -> None:
        self._stacks = components.stacks

    def apply_stack(self, tx: Transaction, stack: StackSpec, dry_run: bool = False) -> Json:
        """Applies one step of a translated template, or none of it. Returns what it does.

        `actions` says what will happen to each server, `steady` lists those that keep their ids and
        addresses, and `left` what the template no longer has.
        """
        with tx.trial() if dry_run else contextlib.nullcontext():
            return self._stacks.apply(tx, stack)

    def set_stack_outputs(self, tx: Transaction, name: str, outputs: Json) -> None:
        """Stores the values of a template's outputs."""
        tx.update(self._stacks.records, self._stacks.get(name), outputs=outputs)

    @listing
    def show_stack(self, name: str) -> Json:
        """Shows a stack: `{name, status, fault, template, members, outputs, generated, ...}`."""
        return self._stacks.view(self._stacks.get(name))

    @listing
    def list_stacks(self) -> list[Json]:
        """Lists the stacks by name: `[{name, status, fault, template}]`."""
        stacks = sorted(self._stacks.records.all(), key=lambda stack: stack.id)
        return [self._stacks.summary(stack) for stack in stacks]

    def delete_stack(self, tx: Transaction, name: str) -> None:
        """Queues the deletion of a stack, and of all that it has made."""
        self._stacks.delete(tx, name)
