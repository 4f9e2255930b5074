import pytest

from moorage.routers import drivers
from moorage.routers.records import Router

CANDIDATES = [drivers.Candidate(*c) for c in [("a2", "a", 1), ("a1", "a", 1), ("b1", "b", 5)]]
LEAST, ZONES = drivers.LeastRoutersScheduler(), drivers.AZLeastRoutersScheduler()


@pytest.mark.parametrize(
    ("driver", "hints", "held_zones", "host"),
    [
        pytest.param(LEAST, (), [], "a1", id="least: the emptiest, then by name"),
        pytest.param(LEAST, ("b",), ["a"], "a1", id="least: zones do not count"),
        pytest.param(ZONES, (), [], "a1", id="zones: the emptiest"),
        pytest.param(ZONES, (), ["a"], "b1", id="zones: a new zone before a low load"),
        pytest.param(ZONES, (), ["a", "b"], "a1", id="zones: load once they are even"),
        pytest.param(ZONES, ("b",), ["b"], "b1", id="zones: a hint before spreading"),
        pytest.param(ZONES, ("c",), [], None, id="zones: none outside the hints"),
    ],
)
def test_choice(driver, hints, held_zones, host):
    chosen = driver(Router("r", availability_zone_hints=hints), CANDIDATES, held_zones)
    assert (chosen and chosen.host) == host
