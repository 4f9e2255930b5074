"""No fault quotes a server's secrets."""

import base64
import json
import random
import string

import pytest

from moorage.masking import masked
from moorage_rpc.exceptions import ComputeAgentFailed, NetworkNotFound
from tests.servers.rig import spec

SCRIPT = '#!/bin/sh\necho "root:hunter2" | chpasswd\n'


@pytest.mark.parametrize(
    "quote",
    [
        str,
        repr,
        json.dumps,
        lambda text: text[9:-5],
        lambda t: base64.b64encode(t.encode()).decode(),
    ],
)
def test_a_quote_is_masked_in_any_usual_form(quote):
    assert (
        masked(f"bad <{quote(SCRIPT)}>", [SCRIPT]).replace("'", "").replace('"', "")
        == "bad <******>"
    )


def test_a_short_secret_is_masked_only_as_a_word():
    assert masked("no port or: Or, and_or", ["or"]) == "no port ******: ******, and_******"


@pytest.mark.parametrize("seed", range(20))
def test_any_long_part_of_a_secret_is_masked(seed):
    chance = random.Random(seed)
    secret = "".join(chance.choices(string.printable, k=80))
    start = chance.randrange(60)
    assert masked(f"«{secret[start : start + chance.randint(12, 20)]}»", [secret]) == "«******»"


def test_an_agent_that_quotes_the_server_publishes_no_secret(site, caplog):
    def fail(host, server):
        raise ComputeAgentFailed(f"cannot build {server}")

    site.compute.build = fail
    fields = {"metadata": {"token": "swordfish"}, "key_name": "k3y", "hidden_values": ["k3y"]}
    fault = site.apply(user_data=SCRIPT, **fields)["fault"]
    assert "cannot build" in fault
    assert not [each for each in ("hunter2", "swordfish", "k3y") if each in fault + caplog.text]


def test_a_refused_stack_logs_no_hidden_value(site, caplog):
    servers = {"vm": spec([{"network": "hunter2"}])}
    stack = {"name": "shop", "template": "/t", "servers": servers, "hidden_values": ["hunter2"]}
    with pytest.raises(NetworkNotFound, match=r"network \*{6}$"):
        site.call("apply_stack", stack=stack)
    assert "hunter2" not in caplog.text
