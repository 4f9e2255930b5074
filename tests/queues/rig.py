"""Ways to drive the engine, by hand or with the real worker."""

import contextlib
import threading

from moorage.db.leadership import Term
from moorage.queues.records import Done, Job
from moorage.queues.worker import Worker


def job(target, **fields):
    return Job("Test", target, **fields)


def slow(outcome):
    """A step that stays in its slow work until the test lets it end."""

    def steps(run):
        yield lambda: None
        return outcome(run) if callable(outcome) else outcome

    return steps


def failing(run):
    raise RuntimeError("broken")


class Script:
    """Each target takes its listed steps, one for each attempt, and then succeeds."""

    def __init__(self, app, **steps):
        self.app, self.queues = app, app.components.queues
        self.steps, self.began, self.times = steps, [], []
        self.queues.sources.clear()
        self.queues.register("Test", self._handle)

    def _handle(self, run):
        self.began.append(run.task)
        self.times.append(run.tx.now)
        steps = self.steps.get(run.task.target)
        step = steps.pop(0) if steps else Done()
        return step(run) if callable(step) else step

    @property
    def ran(self):
        return "".join(task.target for task in self.began)

    def add(self, targets, queue="q", first=False, **fields):
        add = self.queues.add_first if first else self.queues.add_last
        with self.app.store.writing() as tx:
            return [add(tx, queue, job(target, **fields)) for target in targets][-1]

    def line(self, queue="q"):
        return "".join(task.target for task in self.queues.order.tasks(queue))

    def end(self, attempt):
        attempt.do_work()
        self.app.runner.resumable.append(attempt)
        self.app.turn()


@contextlib.contextmanager
def working(app):
    """Runs the real worker, again after each error as the daemon does. Gives those errors."""
    with app.store.writing() as tx:
        term = Term(app.membership, app.membership.renew(tx, None))
    worker, errors = Worker(app.components.queues), []

    def run():
        while not term.over.is_set():
            try:
                worker.run(term)
            except Exception as error:
                errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield errors
    finally:
        term.over.set()
        app.store.wake_listeners()
        thread.join(30)
    assert not thread.is_alive()


def until(app, condition, seconds=60):
    """Returns after the first commit that makes the condition true."""
    met = threading.Event()
    with app.store.listening(lambda _: condition() and met.set()):
        app.store.wake_listeners()
        assert met.wait(seconds)
