import pytest

from moorage.networks.security_rules import SecurityRule
from moorage.records import parse, plain
from moorage_rpc.exceptions import InvalidRequest


def ports(protocol, low, high):
    return {"protocol": protocol, "port_range_min": low, "port_range_max": high}


ACCEPTED = {
    "defaults": ({}, {"direction": "ingress", "ethertype": "IPv4", "protocol": None}),
    "any": ({"protocol": "any"}, {"protocol": None}),
    "upper-case": (ports("TCP", "22", 22), ports("tcp", 22, 22)),
    "number": (ports(17, 53, 53), ports("17", 53, 53)),
    "number-zero": ({"protocol": 0}, {"protocol": "0"}),
    "echo-reply": (ports("icmp", 0, None), ports("icmp", 0, None)),
    "ethertype": ({"ethertype": "ipv6", "protocol": "icmpv6"}, {"ethertype": "IPv6"}),
    "host-bits": ({"remote_ip_prefix": "10.0.0.5/24"}, {"remote_ip_prefix": "10.0.0.0/24"}),
}


@pytest.mark.parametrize(("given", "expected"), ACCEPTED.values(), ids=ACCEPTED)
def test_accepted(given, expected):
    stored = plain(parse(given, SecurityRule))
    assert stored == stored | expected == plain(parse(stored, SecurityRule))


REFUSED = {
    "direction": ({"direction": "in"}, "direction"),
    "ethertype": ({"ethertype": "arp"}, "ethertype"),
    "protocol": ({"protocol": "http"}, "protocol"),
    "protocol-number": ({"protocol": 256}, "protocol"),
    "ipv6-protocol": ({"protocol": 58}, "ethertype IPv6"),
    "ports-without-protocol": (ports(None, 22, 22), "needs the protocol"),
    "ports-for-gre": (ports("gre", 22, 22), "needs the protocol"),
    "one-end": (ports("tcp", 22, None), "both"),
    "port-zero": (ports("tcp", 0, 22), "from 1"),
    "backwards": (ports("udp", 23, 22), "in order"),
    "too-high": (ports("tcp", 1, 65536), "port_range_max"),
    "code-without-type": (ports("icmp", None, 0), "needs a type"),
    "icmp-type": (ports("icmp", 256, None), "255"),
    "prefix": ({"remote_ip_prefix": "anywhere"}, "remote_ip_prefix"),
    "prefix-version": ({"remote_ip_prefix": "::/0"}, "ethertype IPv6"),
    "two-remotes": ({"remote_ip_prefix": "10.0.0.0/8", "remote_group_id": "db"}, "cannot go"),
}


@pytest.mark.parametrize(("given", "words"), REFUSED.values(), ids=REFUSED)
def test_refused(given, words):
    with pytest.raises(InvalidRequest, match=words):
        parse(given, SecurityRule)
