import itertools
import random
from collections import Counter

import pytest

from moorage.networks.addresses import Runs
from moorage_rpc.exceptions import InvalidRequest, SubnetFull

V4 = {"cidr": "10.0.0.0/29"}


def pools(*ranges):
    return {"allocation_pools": [{"start": f"10.0.0.{a}", "end": f"10.0.0.{b}"} for a, b in ranges]}


def v4(*numbers):
    return [f"10.0.0.{number}" for number in numbers]


def create(app, subnets):
    app.call("create_network", network={"id": "n", "subnets": subnets})


def take(app, **fields):
    return app.call("create_port", port={"network": "n", **fields})["fixed_ips"][0]["ip_address"]


FILLINGS = {
    "default-gateway": ([V4], v4(2, 3, 4, 5, 6)),
    "no-gateway": ([V4 | {"gateway_ip": None}], v4(1, 2, 3, 4, 5, 6)),
    "gateway-in-the-middle": ([V4 | {"gateway_ip": "10.0.0.3"}], v4(1, 2, 4, 5, 6)),
    "pools": ([V4 | pools((5, 6), (3, 3))], v4(3, 5, 6)),
    "gateway-in-a-pool": ([V4 | pools((1, 2))], v4(2)),
    "point-to-point": ([{"cidr": "10.0.0.0/31"}], v4(0, 1)),
    "one-address": ([{"cidr": "10.0.0.9/32"}], v4(9)),
    "oldest-subnet-first": ([{"cidr": "10.0.0.8/30"}, {"cidr": "10.0.0.0/30"}], v4(10, 2)),
    "ipv6-has-no-broadcast": ([{"cidr": "2001:db8::/126"}], ["2001:db8::2", "2001:db8::3"]),
    "low-ipv6-stays-ipv6": ([{"cidr": "::/126"}], ["::2", "::3"]),
}


@pytest.mark.parametrize(("subnets", "addresses"), FILLINGS.values(), ids=FILLINGS)
def test_a_network_gives_each_address_once_and_then_says_it_is_full(app, subnets, addresses):
    create(app, subnets)
    assert [take(app) for _ in addresses] == addresses
    with pytest.raises(SubnetFull, match=subnets[0]["cidr"]):
        take(app)


REFUSALS = {
    "no-cidr": ([{"cidr": "ten"}], "cidr"),
    "scope": ([{"cidr": "fe80::%eth0/64"}], "scope"),
    "wrong-version": ([V4 | {"ip_version": 6}], "ip_version"),
    "pool-outside": ([V4 | pools((2, 7))], "allocation_pools"),
    "pool-backwards": ([V4 | pools((5, 3))], "upwards"),
    "pools-overlap": ([V4 | pools((2, 4), (4, 5))], "overlap"),
    "subnets-overlap": ([V4, {"cidr": "2001:db8::/64"}, {"cidr": "10.0.0.0/8"}], "overlaps"),
    "one-id-twice": ([V4 | {"id": "s"}, {"id": "s", "cidr": "10.1.0.0/24"}], "same id"),
    "name-server": ([V4 | {"dns_nameservers": ["dns"]}], "dns_nameservers"),
}


@pytest.mark.parametrize(("subnets", "words"), REFUSALS.values(), ids=REFUSALS)
def test_bad_subnets(app, subnets, words):
    with pytest.raises(InvalidRequest, match=words):
        create(app, subnets)


def test_both_ends_of_a_64_can_be_used(app):
    create(app, [{"cidr": "2001:db8::/64"}])
    last = "2001:db8::ffff:ffff:ffff:ffff"
    assert [take(app, fixed_ip=last), take(app)] == [last, "2001:db8::2"]


def test_a_fixed_address_may_lie_outside_the_pools(app):
    create(app, [V4 | pools((2, 3))])
    assert take(app, fixed_ip="10.0.0.6") == "10.0.0.6"


def test_after_a_restart_a_freed_address_is_given_first(make_app):
    create(app := make_app(), [V4])
    for name in "abc":
        take(app, name=name)
    app.call("delete_port", port="b")
    app = make_app()
    assert [take(app), take(app)] == v4(3, 5)


@pytest.mark.parametrize("seed", range(5))
def test_runs_agree_with_a_plain_count(seed):
    rng, runs, held = random.Random(seed), Runs(), Counter()
    for _ in range(1000):
        number, start = rng.randrange(20), rng.randrange(20)
        change = -1 if held[number] and rng.random() < 0.7 else 1
        held[number] += change
        runs.count(number, change)
        assert runs.first_free(start) == next(n for n in itertools.count(start) if not held[n])
