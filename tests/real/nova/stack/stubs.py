"""As much Glance and Neutron as a server without networks needs."""

import json

from tests.real.nova.stack.contents import IMAGE_NAMES, IMAGES, PLAIN_IMAGE

IMAGE_FIELDS = "id name status visibility size min_ram min_disk disk_format container_format"
IMAGE_SCHEMA = {
    "name": "image",
    "additionalProperties": {"type": "string"},
    "properties": {key: {} for key in IMAGE_FIELDS.split()},
}


def application(environ, start_response):
    path = environ["PATH_INFO"]
    is_snapshot = (environ["REQUEST_METHOD"], path) == ("POST", "/v2/images")
    last = PLAIN_IMAGE if is_snapshot else path.rsplit("/", 1)[-1]
    body = None
    if environ["REQUEST_METHOD"] == "DELETE":
        start_response("204 No Content", [])
        return []
    if path == "/v2/schemas/image":
        body = IMAGE_SCHEMA
    elif path in ("/", "/versions"):
        links = [{"rel": "self", "href": f"http://{environ['HTTP_HOST']}/v2/"}]
        body = {"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]}
    elif path == "/v2/images" and not is_snapshot:
        body = {"images": [{"id": id, "name": name} for name, id in IMAGE_NAMES.items()]}
    elif last in IMAGES:
        body = {
            "id": last,
            "name": "image",
            "status": "active",
            "visibility": "public",
            "size": 1 << 20,
            "min_ram": 0,
            "min_disk": 0,
            "disk_format": "raw",
            "container_format": "bare",
            **IMAGES[last],
        }
    elif path == "/v2.0/extensions":  # Nova moves no running server with a PCI device without it
        body = {"extensions": [{"alias": "binding-extended"}]}
    elif path.startswith("/v2.0/"):
        body = {last.replace("-", "_"): []}
    start_response("200 OK" if body else "404 Not Found", [("Content-Type", "application/json")])
    return [json.dumps(body).encode()]
