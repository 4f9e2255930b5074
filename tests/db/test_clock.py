from hypothesis import given
from hypothesis import strategies as st

from moorage.db import clock

STEPS = st.tuples(
    st.sampled_from([0, 0, 0, -3600, 3600, -10, 10]), st.integers(0, 1), st.booleans()
)


@given(st.lists(STEPS, max_size=40))
def test_two_daemons_keep_true_time_through_any_steps_of_the_servers_clock(steps):
    true_time, error, last_commit = 1e6, 0, (0.0, 0.0)
    readings = [clock.read(true_time, last_commit, None, true_time, true_time)] * 2
    for step, daemon, commits in steps:
        true_time, error = true_time + 1, error + step
        reading = clock.read(true_time + error, last_commit, readings[daemon], true_time, true_time)
        assert (reading.now, reading.skew) == (true_time, error)
        readings[daemon] = reading
        last_commit = (reading.now, reading.skew) if commits else last_commit


def test_a_daemon_that_starts_on_a_clock_that_is_behind_goes_on_from_the_last_commit():
    assert clock.read(1000, (5000, 0), None, 0, 0)[:2] == (5000, -4000)
