"""Brings all modules to their wanted state, in phases."""

import hashlib

import msgspec

from moorage.db.transaction import Transaction
from moorage.modules import ordering
from moorage.modules.bindings import MAIN
from moorage.modules.folders import GLOBAL
from moorage.modules.global_hooks import GlobalHooks
from moorage.modules.module_tasks import ModuleTasks
from moorage.modules.steps import ModuleSteps
from moorage.queues.queues import Queues, Run, Steps
from moorage.queues.records import Done, Job, Keep, Outcome, Task, Wait
from moorage.records import Json

CONVERGE = Job("ConvergeModules", scope=GLOBAL, steps_aside=True)
_DISCOVER_RELEASES = Job("DiscoverHelmReleases", scope=GLOBAL)
_QUICK_ROUNDS, _SLOW_ROUND_SECONDS = 5, 60.0


def _next_round(rounds: int) -> Outcome:
    """Starts another round, with a pause if hooks keep changing the global values."""
    state = {"rounds": rounds + 1}
    if rounds < _QUICK_ROUNDS:
        return Keep(state)
    return Wait("the afterAll hooks to stop changing the values", _SLOW_ROUND_SECONDS, state)


class Converge:
    """The `ConvergeModules` task, and the tasks that restart it or work for it."""

    def __init__(
        self, queues: Queues, steps: ModuleSteps, hooks: GlobalHooks, modules: ModuleTasks
    ) -> None:
        self._queues, self._steps = queues, steps
        self._hooks, self._modules = hooks, modules
        queues.register("ReadGlobalValues", self._read_global_values)
        queues.register(CONVERGE.type, self._converge)
        queues.register("ParallelModuleRun", self._run_in_parallel)
        queues.register("ApplyKubeConfigValues", self._apply_settings)
        queues.register(_DISCOVER_RELEASES.type, self._discover_releases)

    def restart(self, tx: Transaction) -> None:
        """Restarts the converge, and drops the tasks that the old one has put in `main`."""
        if not (old := self._queues.find(MAIN, CONVERGE)):
            self._queues.add_last(tx, MAIN, CONVERGE)
        elif old.state:
            own = [task for task in self._queues.order.tasks(MAIN) if task.job.parent == old.id]
            self._queues.remove(tx, [*own, old])
            self._queues.add_last(tx, MAIN, CONVERGE)
        else:  # not begun: keep its place, on which the order of start-up may depend
            self._queues.retry(tx, old)

    def _read_global_values(self, run: Run) -> Steps:
        yield from self._steps.read_global_values()
        return Done()

    def _converge(self, run: Run) -> Steps:
        state = run.task.state
        match state.get("phase"):
            case None:
                yield from self._modules.refuse_empty()
                yield from self._read_global_values(run)
                before_all = self._hooks.jobs_at("beforeAll", run.task.id)
                return Keep(state | {"phase": "survey"}, head=before_all)
            case "survey":
                # The folder may have come or gone while the beforeAll hooks ran.
                yield from self._steps.read_global_values()
                scan = yield from self._modules.read_scan(run)
                deletions = self._modules.apply_scan(run.tx, scan)
                for name in scan.errors:
                    self._modules.queue_run(run.tx, name, alone=False)
                groups = ordering.critical_groups(scan.modules[name] for name in scan.enabled)
                state = state | {"phase": "critical", "groups": groups, "running": []}
                return Keep(state, head=deletions)
            case "critical":
                return self._run_critical(run, state)
            case "functional":
                return self._run_functional(run, state)
        return Done() if self._digest() == state["values"] else _next_round(state.get("rounds", 1))

    def _run_critical(self, run: Run, state: Json) -> Outcome:
        if wait := self._wait_for(run, self._pending_runs(state["running"])):
            return wait
        scan = self._modules.scan
        if not state["groups"]:
            left = [name for name in scan.enabled if not scan.modules[name].critical]
            return Keep(state | {"phase": "functional", "left": left, "running": []})
        group, *later = state["groups"]
        state = state | {"groups": later, "running": group}
        if len(group) > 1:
            target, payload = ", ".join(group)[:255], {"modules": group}
            job = Job("ParallelModuleRun", target, payload, scope=GLOBAL, parent=run.task.id)
            return Keep(state, head=[job])
        self._queues.to_front(run.tx, [self._modules.queue_run(run.tx, group[0], run.task.id)])
        return Keep(state)

    def _run_functional(self, run: Run, state: Json) -> Outcome:
        scan = self._modules.scan
        running = [name for name in state["running"] if self._modules.pending_run(name)]
        unready = {*running, *state["left"]}
        startable = [
            name for name in state["left"] if unready.isdisjoint(scan.modules[name].requires)
        ]
        for name in startable:
            self._modules.queue_run(run.tx, name, run.task.id)
        running += startable
        left = [name for name in state["left"] if name not in startable]
        state = state | {"left": left, "running": running}
        tasks = self._pending_runs(running)
        # A failing module must not delay the purge, which may free a record that it needs.
        if not state.get("is_settled") and all(task.failures for task in tasks):
            state["is_settled"] = True
            self._queues.add_last(run.tx, MAIN, _DISCOVER_RELEASES)
        if wait := self._wait_for(run, tasks, state):
            return wait
        after_all = self._hooks.jobs_at("afterAll", run.task.id)
        return Keep(state | {"phase": "afterAll", "values": self._digest()}, head=after_all)

    def _run_in_parallel(self, run: Run) -> Outcome:
        names = [n for n in run.task.job.payload["modules"] if n in self._modules.scan.enabled]
        if not run.task.state:
            for name in names:
                self._modules.queue_run(run.tx, name, run.task.id, alone=False)
            return Keep({"has_begun": True})
        # Waiting here for a run that is queued in `main` would deadlock, so the converge does it.
        elsewhere = [task for task in self._pending_runs(names) if task.queue != MAIN]
        return self._wait_for(run, elsewhere) or Done()

    def _pending_runs(self, names: list[str]) -> list[Task]:
        return list(filter(None, map(self._modules.pending_run, names)))

    def _wait_for(self, run: Run, tasks: list[Task], state: Json | None = None) -> Wait | None:
        """Returns a wait that the given runs will end, or None if there are none."""
        self._queues.set_parent(run.tx, tasks, run.task.id)
        names = [f"{t.target} ({t.last_error[-200:]})" if t.last_error else t.target for t in tasks]
        return Wait(", ".join(names), state=state) if tasks else None

    def _apply_settings(self, run: Run) -> Outcome:
        name, scan = run.task.target, self._modules.scan
        config = self._modules.configs.by_id[name]
        if config.enabled is False:  # otherwise its next tick or event could block `main` again
            self._modules.stop(run.tx, name)
        if pending := self._modules.pending_run(name):
            self._queues.retry(run.tx, pending)
        stays_enabled = name in scan.enabled and config.enabled is not False
        may_change_the_set = not stays_enabled or (scan.modules[name].folder / "enabled").exists()
        # A module that is neither queued nor ready is waiting for its turn in a converge.
        if may_change_the_set or (
            not pending and self._modules.statuses.by_id[name].status != "ready"
        ):
            self.restart(run.tx)
        else:
            self._queues.to_front(run.tx, [self._modules.queue_run(run.tx, name)])
        return Done()

    def _discover_releases(self, run: Run) -> Outcome:
        scan = self._modules.scan
        # An unreadable module.yaml may state the name of a release that only seems to be gone.
        if scan.is_empty or any(module.problem for module in scan.modules.values()):
            return Done()
        gone = sorted(self._modules.with_records() - scan.modules.keys())
        return Done(after=[Job("ModulePurge", n, scope=GLOBAL, allow_failure=True) for n in gone])

    def _digest(self) -> str:
        text = msgspec.json.encode(self._steps.owners[GLOBAL].document(), order="sorted")
        return hashlib.sha256(text).hexdigest()
