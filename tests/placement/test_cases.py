"""The answers of Nova's own filters and weighers, recorded in tests/data/placement-cases."""

import gzip
import json

import pytest

import moorage.conf
from moorage.placement.described import cluster_of
from moorage.placement.explain import explain
from moorage.placement.policy import Policy
from moorage.placement.records import Inventory
from moorage.placement.request import Query, Request
from moorage.placement.scheduler import Scheduler
from moorage.records import parse
from tests import DATA

CASES = DATA / "placement-cases"


def weights(answer):
    return {(host, node): weight for host, node, weight in answer["ranking"]}


@pytest.mark.parametrize("name", [f"{number:02}" for number in range(12)])
def test_weights_and_destinations_are_novas(name):
    case = json.loads(gzip.decompress((CASES / f"{name}.json.gz").read_bytes()))
    conf = moorage.conf.load(["--config-file", str(CASES / f"{name}.conf")])
    scheduler = Scheduler(Policy(conf))
    cluster = cluster_of(conf, parse(case["inventory"], Inventory))

    assert len(case["requests"]) == 50
    for asked, expected in zip(case["requests"], case["expected"], strict=True):
        query = parse(asked, Query)
        answer = explain(
            scheduler, cluster, Request.of(query.request_spec, query.filter_properties)
        )
        assert weights(answer) == pytest.approx(weights(expected), rel=0, abs=1e-6), asked
        assert answer["destinations"] == expected["destinations"], asked
