"""The engine against a plain list for each queue."""

import contextlib
import dataclasses
import tempfile

import sqlalchemy
from hypothesis import settings, stateful
from hypothesis import strategies as st

from moorage.queues.records import Done, Keep, Wait
from tests.harness import App
from tests.queues.rig import failing, job

QUEUES = st.sampled_from("pq")
NAMES = st.sampled_from("ABCDabcd")  # the small ones step aside
COUNTS = st.integers(0, 2)
NEVER = float("inf")


@dataclasses.dataclass
class Entry:
    name: str
    due_at: float = 0
    failures: int = 0
    again: bool = False
    put_first: bool = False

    def is_aside(self, now):
        return self.name.islower() and self.due_at > now


def job_of(name):
    return job(name, steps_aside=name.islower(), scope=name.lower())


class Engine(stateful.RuleBasedStateMachine):
    """Every attempt stays in its slow work until the rule `end` decides how it ends."""

    def __init__(self):
        super().__init__()
        self.undo = contextlib.ExitStack()
        self.folder = self.undo.enter_context(tempfile.TemporaryDirectory())
        self.lines, self.now, self.made = {"p": [], "q": []}, 1000.0, 0
        self.restart()

    def teardown(self):
        self.undo.close()

    def handle(self, run):
        yield lambda: None
        return self.outcome or failing(run)

    def fresh(self, count):
        self.made += count
        return [Entry(f"N{number}") for number in range(self.made - count, self.made)]

    @stateful.rule()
    def restart(self):
        self.app = App(sqlalchemy.make_url(f"sqlite:///{self.folder}/moorage.sqlite"))
        self.undo.callback(self.app.store.close)
        self.app.database.now, self.queues = self.now, self.app.components.queues
        self.queues.sources.clear()
        self.queues.register("Test", self.handle, wait=lambda failures: failures)
        self.running, self.attempts = {}, {}

    @stateful.rule(queue=QUEUES, names=st.lists(NAMES, min_size=1, max_size=4), first=st.booleans())
    def add(self, queue, names, first):
        line = self.lines[queue]
        for name in names:
            with self.app.store.writing() as tx:
                (self.queues.add_first if first else self.queues.add_last)(tx, queue, job_of(name))
            if entry := next((each for each in line if each.name == name), None):
                entry.again = True
            else:
                line.append(entry := Entry(name))
            if first:
                self.to_front(line, [entry])

    def to_front(self, line, entries):
        line[:] = [*entries, *(each for each in line if each not in entries)]
        for entry in entries:
            entry.put_first = True

    @stateful.rule(name=NAMES)
    def cancel(self, name):
        with self.app.store.writing() as tx:
            self.queues.cancel(tx, name.lower())
        for line in self.lines.values():
            line[:] = [each for each in line if each.name.lower() != name.lower()]

    @stateful.rule(queue=QUEUES, name=NAMES)
    def roll_back(self, queue, name):
        with contextlib.suppress(RuntimeError), self.app.store.writing() as tx:
            self.queues.cancel(tx, name.lower())
            self.queues.add_first(tx, queue, job_of(name))
            raise RuntimeError

    @stateful.rule(queue=QUEUES, place=st.integers(0, 5), skip=st.booleans())
    def operate(self, queue, place, skip):
        if line := self.lines[queue]:
            task = self.queues.order.tasks(queue)[place := place % len(line)]
            self.app.call("skip_task" if skip else "retry_task", task_id=task.id)
            if skip:
                del line[place]
            else:
                line[place].due_at = 0
                self.to_front(line, [line[place]])

    @stateful.rule(seconds=st.integers(1, 3))
    def pass_time(self, seconds):
        self.app.database.now = self.now = self.now + seconds

    @stateful.precondition(lambda self: self.running)
    @stateful.rule(
        data=st.data(),
        how=st.sampled_from(["done", "keep", "fail", "wait", "sleep"]),
        counts=st.tuples(COUNTS, COUNTS),
    )
    def end(self, data, how, counts):
        queue = data.draw(st.sampled_from(sorted(self.running)))
        line, entry = self.lines[queue], self.running.pop(queue)
        added = [self.fresh(count) for count in counts]
        head, after = ([job_of(each.name) for each in entries] for entries in added)
        self.outcome = {
            "done": Done(head, after),
            "keep": Keep(None, head),
            "wait": Wait("rain"),
            "sleep": Wait("dawn", 2),
        }.get(how)
        self.app.runner.resumable.append(self.attempts.pop(queue))
        if any(each is entry for each in line):
            self.conclude(line, entry, how, *added)

    def conclude(self, line, entry, how, head, after):
        place, stays_first = line.index(entry), entry.put_first
        after = after if how == "done" else []
        if how in ("done", "keep") and (head or after):
            ahead = [each for each in line[:place] if not each.is_aside(self.now)]
            self.to_front(line, [*head, *ahead, entry, *after])
        if how == "done":
            place = line.index(entry)
            del line[place]
            if entry.again:
                line.insert(place if stays_first else len(line), Entry(entry.name))
        elif how == "fail":
            entry.failures += 1
            entry.due_at = self.now + entry.failures
            if entry.name.islower():
                line.append(line.pop(place))
        else:
            entry.due_at = {"keep": 0, "wait": NEVER, "sleep": self.now + 2}[how]

    @stateful.invariant()
    def agrees(self):
        while True:
            self.attempts |= {each.began.queue: each for each in self.app.turn()}
            if (at := self.app.runner.next_turn_at()) is None or at > self.now:
                break
        for queue, line in self.lines.items():
            first = next((each for each in line if not each.is_aside(self.now)), None)
            if queue not in self.running and first and first.due_at <= self.now:
                self.running[queue], first.again, first.put_first = first, False, False
            assert [(task.target, task.failures) for task in self.queues.order.tasks(queue)] == [
                (each.name, each.failures) for each in line
            ]
        assert {
            queue: (attempt.began.target, not attempt.run.cancelled.is_set())
            for queue, attempt in self.attempts.items()
        } == {
            queue: (entry.name, any(each is entry for each in self.lines[queue]))
            for queue, entry in self.running.items()
        }


TestEngine = Engine.TestCase
TestEngine.settings = settings(max_examples=10, stateful_step_count=40)
