import itertools
import random
from collections import Counter

import pytest

from moorage.networks.addresses import Runs
from moorage_rpc.exceptions import InvalidRequest, SubnetFull

V4, V6 = {"cidr": "10.0.0.0/29"}, {"cidr": "2001:db8::/126"}
SLAAC = {"cidr": "2001:db8::/64", "ipv6_ra_mode": "slaac"}
MAC, OF_MAC = "fa:16:3e:12:34:56", "2001:db8::f816:3eff:fe12:3456"


def pools(*ranges):
    return {"allocation_pools": [{"start": f"10.0.0.{a}", "end": f"10.0.0.{b}"} for a, b in ranges]}


def route(destination, nexthop="10.0.0.6"):
    return {"host_routes": [{"destination": destination, "nexthop": nexthop}]}


def v6(*numbers):
    return [f"2001:db8::{number}" for number in numbers]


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
    "gateway-outside": ([V4 | {"gateway_ip": "10.0.1.1"}], v4(1, 2, 3, 4, 5, 6)),
    "gateway-below-a-32": ([{"cidr": "10.0.0.9/32", "gateway_ip": "10.0.0.1"}], v4(9)),
    "ipv6-gateway-first": ([V6 | {"gateway_ip": "2001:DB8::0"}], v6(1, 2, 3)),
    "link-local-gateway": ([V6 | {"gateway_ip": "fe80::1"}], v6(1, 2, 3)),
    "stateful": ([V6 | {"ipv6_address_mode": "dhcpv6-stateful"}], v6(2, 3)),
    "null-lists": ([V6 | dict.fromkeys(["dns_nameservers", "host_routes"])], v6(2, 3)),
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
    "gateway-is-broadcast": ([V4 | {"gateway_ip": "10.0.0.7"}], "gateway_ip"),
    "gateway-is-network": ([V4 | {"gateway_ip": "10.0.0.0"}], "gateway_ip"),
    "gateway-of-other-version": ([V4 | {"gateway_ip": "fe80::1"}], "gateway_ip"),
    "route-with-host-bits": ([V4 | route("10.9.0.1/24")], "host bits"),
    "route-to-other-version": ([V4 | route("::/0")], "host_routes"),
    "route-by-other-version": ([V4 | route("0.0.0.0/0", "fe80::1")], "host_routes"),
    "mode-for-ipv4": ([SLAAC | V4], "IPv6 cidr"),
    "mode-without-dhcp": ([SLAAC | {"enable_dhcp": False}], "enable_dhcp"),
    "modes-differ": ([SLAAC | {"ipv6_address_mode": "dhcpv6-stateful"}], "equal"),
    "slaac-needs-a-64": ([SLAAC | V6], "/64"),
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


def test_a_subnet_is_stored_in_its_canonical_form(app):
    create(app, [{"cidr": "10.0.0.5/29"} | route("10.9.0.0/255.255.0.0")])
    create(app, [V4 | route("10.9.0.0/16")])  # the same, so it is no error
    [subnet] = app.call("list_networks")[0]["subnets"]
    assert subnet == subnet | V4 | route("10.9.0.0/16")


@pytest.mark.parametrize("address", ["10.0.0.1", "2001:db8::", "2001:db8::1"])
def test_a_port_may_ask_for_the_gateway_or_the_first_ipv6_address(app, address):
    create(app, [V4, V6])
    assert take(app, fixed_ip=address) == address


def test_a_slaac_address_follows_from_the_mac(app):
    create(app, [SLAAC])
    for fields in ({"fixed_ip": OF_MAC}, {"fixed_ip": "2001:db8::5", "mac_address": MAC}):
        with pytest.raises(InvalidRequest, match="SLAAC"):
            take(app, **fields)
    assert take(app, id="p", mac_address=MAC) == OF_MAC
    app.call("delete_port", port="p")
    assert take(app, fixed_ip=OF_MAC, mac_address=MAC) == OF_MAC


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
