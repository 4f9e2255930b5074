"""An operator's folders, with hooks that note each run in a journal."""

import json
import shlex

ROUTER = "routers:\n- id: {{ values.router }}\n"
_NOTE = (
    """printf '["%s", %s, %s]\\n' {} "$(cat $BINDING_CONTEXT_PATH)" "$(cat $VALUES_PATH)" >>{}"""
)


def router(name):
    return f"routers: [{{id: {name}}}]"


def server(name):
    return f"servers: [{{name: {name}, flavor: {{vcpus: 1, memory_mb: 512, root_gb: 1}}}}]\n"


def servers(app):
    """Each server's id by name. A server that was replaced has another id."""
    return {each["name"]: each["id"] for each in app.call("list_servers")}


def stuck(app):
    return "\n".join(f"{each['what']}: {each['why']}" for each in app.call("show_status")["stuck"])


def skip(app, task_type):
    [task] = [task for task in app.tasks() if task["type"] == task_type]
    call(app, "skip_task", task_id=task["id"])


def manifest(requires=None, **fields):
    return json.dumps({**fields, "requirements": {"modules": requires}})


def add(path, value):
    return {"op": "add", "path": path, "value": value}


def patching(*operations, variable="VALUES_JSON_PATCH_PATH"):
    return f"echo {shlex.quote(json.dumps(operations))} > ${variable}"


def statuses(app):
    return {module["name"]: module["status"] for module in app.call("list_modules")}


def failures(app):
    return {task["target"]: task["last_error"] for task in app.tasks() if task["failures"]}


def queued(app, queue):
    return [task["type"] for task in app.tasks() if task["queue"] == queue]


def call(app, method, **arguments):
    """Makes a request, and lets the queues act on it."""
    app.call(method, **arguments)
    app.settle()


class Site:
    def __init__(self, root):
        self.root, self._journal = root, root / "journal"
        self._journal.touch()
        self.until_mended = f"test -e {root}/mended || {{ echo out of coffee >&2; exit 1; }}"

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o755 if text.startswith("#!") else 0o644)

    def options(self):
        folders = {
            "modules_dir": "modules",
            "global_hooks_dir": "global",
            "packages_dir": "packages",
        }
        paths = {option: self.root / name for option, name in folders.items()}
        return {option: str(path) for option, path in paths.items() if path.exists()}

    def hook(self, name, then="", **bindings):
        config = shlex.quote(json.dumps({"configVersion": "v1", **bindings}))
        note = _NOTE.format(name, self._journal)
        return f'#!/bin/sh\n[ "$1" = --config ] && exec echo {config}\n{note}\n{then}\n'

    def mend(self):
        (self.root / "mended").touch()

    def _runs(self):
        return [json.loads(line) for line in self._journal.read_text().splitlines()]

    def names(self):
        return [name for name, _, _ in self._runs()]

    def contexts(self, hook):
        return [each for name, contexts, _ in self._runs() if name == hook for each in contexts]

    def stages(self, hook):
        return [context["binding"] for context in self.contexts(hook)]

    def values(self, hook):
        """What the hook was given at its last run."""
        return [values for name, _, values in self._runs() if name == hook][-1]


def step_until(app, condition):
    """Runs the queues a turn at a time, and stops as soon as the condition holds."""
    for _ in range(1000):
        for attempt in app.turn():
            attempt.do_work()
            app.runner.resumable.append(attempt)
        if condition():
            return
    raise AssertionError(f"It never held. Tasks: {app.tasks()}")
