import json

from moorage_rpc.agent.endpoints import ComputeEndpoint
from moorage_rpc.agent.executables import Executables
from tests.integration.programs import write_tree


def test_the_executable_is_told_which_volumes_to_keep(tmp_path):
    write_tree(tmp_path, {"end": '#!/bin/sh\ncat "$1" > record\n'})
    executables = Executables({"terminate_instance": tmp_path / "end"}, {"terminate_instance": 30})
    ComputeEndpoint(executables, None).terminate_instance({}, "vm", keep_volumes=["v"])
    assert json.loads((tmp_path / "record").read_text()) == {"id": "vm", "keep_volumes": ["v"]}
