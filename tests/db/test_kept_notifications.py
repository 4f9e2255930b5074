from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from moorage.db.kept_notifications import NotificationQueue, with_progress
from moorage.db.outbox import Notification

STEPS = st.tuples(st.integers(0, 30_000), st.integers(0, 30_000), st.integers(0, 2000))


@given(st.lists(STEPS, max_size=30))
def test_whatever_is_still_in_the_queue_is_kept_and_little_else(steps):
    state, ready, now = NotificationQueue("q"), 0, 0
    for published, taken, seconds in steps:
        ready, now = max(0, ready + published - taken), now + seconds
        state = with_progress(replace(state, published=state.published + published), ready, now)
        assert ready <= state.published - state.read <= ready + 22_000


def test_a_notification_that_a_listener_has_just_taken_is_kept_for_a_while(app):
    kept = app.components.kept_notifications
    with app.store.writing() as tx:
        kept.keep(tx, "q", [Notification(n, "agent.up", {}, 0) for n in (4, 7)], dropped=0)
    left = []
    for seconds in (0, 800, 200):
        app.database.now += seconds
        with app.store.writing() as tx:
            kept.save(tx, with_progress(kept.of("q"), 0, tx.now))
            left.append(len(kept.after("q", 0)[0]))
    assert left == [2, 2, 0]
