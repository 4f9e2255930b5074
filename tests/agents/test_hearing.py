import pytest

from moorage.agents.hearing import Ear, Hearing


def working(now):
    return [Ear(0, now, now)], 1


def silence_after(seconds, situation):
    """Ten good checks, then more in some situation. The agent was last heard at second 10."""
    hearing = Hearing(patience=3)
    for now in [*range(11), *seconds]:
        hearing.observe(now, *(situation if now > 10 else working)(now))
    return hearing.silence(10)


@pytest.mark.parametrize(
    ("situation", "silence"),
    [
        pytest.param(working, 20, id="all-is-well"),
        pytest.param(lambda now: ([Ear(0, now, now)], None), 0, id="broker-away"),
        pytest.param(lambda now: ([], 0), 0, id="nobody-consumes"),
        pytest.param(lambda now: ([Ear(0, now, 10)], 1), 0, id="backlog"),
        pytest.param(lambda now: ([Ear(0, now, now)], 2), 0, id="unknown-consumer"),
        pytest.param(lambda now: ([Ear(0, now, now), Ear(0, 12, 9)], 2), 2, id="daemon-just-froze"),
        pytest.param(lambda now: ([Ear(25, now, now)], 1), 5, id="reconnected"),
        pytest.param(lambda now: ([Ear(0, now, now)], 2 if now <= 22 else 1), 8, id="doubt-ended"),
    ],
)
def test_only_proven_silence_counts(situation, silence):
    assert silence_after(range(11, 31), situation) == silence


@pytest.mark.parametrize("seconds", [[500, 501], [20, 12, 13]], ids=["forward", "backward"])
def test_a_jump_of_the_clock_is_no_silence(seconds):
    assert silence_after(seconds, working) <= 1
