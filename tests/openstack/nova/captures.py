"""Nova's captured messages, and variations on them."""

import json

from tests import ROOT

CELL = "1f35fb7b-6e6f-4a49-bd31-2764f24905ad"
ZONE_AGGREGATE = "77d28066-a71c-4747-a845-bb8855c2c039"
NODES = {
    "compute-1": "7ceb829d-8ba5-42f9-9fef-aff3376ca82d",
    "compute-2": "dd4b87ac-3dc6-49ff-8721-37924bb32e96",
    "compute-3": "9640aedd-ec03-43d8-af18-876a9de2804d",
}
DATA = "nova_object.data"


def capture(name):
    return json.loads((ROOT / f"tests/data/nova-wire/{name}.json").read_text())


def selecting(name):
    return capture(f"select_destinations-{name}")


def boot(*uuids, extra_specs=(), image=(), flavor=(), **fields):
    """The captured boot of 1 vCPU, 512 MB and 1 GB, with some fields changed."""
    message, uuids = selecting("single"), list(uuids or ["vm"])
    message["args"]["instance_uuids"] = uuids
    spec = message["args"]["spec_obj"][DATA]
    spec["flavor"][DATA].update(flavor, extra_specs=dict(extra_specs))
    spec["image"][DATA]["properties"][DATA].update(image)
    spec.update(fields, instance_uuid=uuids[0])
    return message
