"""The answers of Nova's own filters and weighers, recorded in tests/data."""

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
from moorage_rpc.exceptions import InvalidRequest
from tests import DATA


def weights(answer):
    return {(host, node): weight for host, node, weight in answer["ranking"]}


@pytest.mark.parametrize("name", [f"{number:02}" for number in range(12)])
@pytest.mark.parametrize("kind", ["placement", "topology"])
def test_weights_destinations_and_cells_are_novas(kind, name):
    folder = DATA / f"{kind}-cases"
    case = json.loads(gzip.decompress((folder / f"{name}.json.gz").read_bytes()))
    conf = moorage.conf.load(["--config-file", str(folder / f"{name}.conf")])
    scheduler = Scheduler(Policy(conf))
    cluster = cluster_of(conf, parse(case["inventory"], Inventory))

    def answer_to(asked):
        query = parse(asked, Query)
        return explain(scheduler, cluster, Request.of(query.request_spec, query.filter_properties))

    assert len(case["requests"]) == 50
    for asked, expected in zip(case["requests"], case["expected"], strict=True):
        if "invalid" in expected:
            with pytest.raises(InvalidRequest, match=r"^(extra_specs|image\.properties)\.\w+[:_]"):
                answer_to(asked)
            continue
        answer = answer_to(asked)
        assert weights(answer) == pytest.approx(weights(expected), rel=0, abs=1e-6), asked
        assert answer["destinations"] == expected["destinations"], asked
        assert answer["cells"] == expected.get("cells", answer["cells"]), asked
