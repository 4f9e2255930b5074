"""An HTTP server before a cloud, fake or real, that loses calls and answers on demand."""

import contextlib
import http.server
import json
import threading
from urllib.parse import parse_qs, urlsplit

VERSIONS = {"compute": "v2.1", "network": "v2.0", "image": "v2"}
STATUSES = {"outage": 503, "crash": 500, "refusal": 403}


class Front(http.server.ThreadingHTTPServer):
    """`trouble(method, path)` may name what is to happen to a call:

    `lost` and `unanswered` drop the line before and after the effect; `late` drops it, and the
    effect comes with `land()`; `slow` holds the answer; the others are in STATUSES.
    """

    def __init__(self, cloud):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.cloud, self.calls, self.late = cloud, [], []
        self.trouble = lambda method, path: None
        self.is_down = False
        self.closing = threading.Event()

    def url(self, service):
        return f"http://127.0.0.1:{self.server_port}/{service}/{VERSIONS[service]}"

    def once(self, kind, method, ending):
        """Sets a trouble for the next such call."""
        left = [kind]

        def trouble(called, path):
            return left.pop() if left and called == method and path.endswith(ending) else None

        self.trouble = trouble

    def land(self):
        while self.late:
            self.cloud.answer(*self.late.pop(0))

    def changes(self):
        return [call for call in self.calls if call[0] != "GET"]

    def handle_error(self, request, client_address):
        """A caller that has timed out has hung up."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def serve(self):
        url = urlsplit(self.path)
        service, *parts = url.path.strip("/").split("/")
        version, parts = parts[:1], parts[1:]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        if self.server.is_down:  # for the discovery of versions too
            self.close_connection = True
            return None
        if not parts and version and service != "compute":  # only Nova describes a version there
            return self._reply(404, None)
        if not parts:
            return self._reply(200, self._versions(service))
        front, path = self.server, "/" + "/".join(parts)
        call = service, self.command, path, body, parse_qs(url.query), self.headers["If-Match"]
        front.calls.append((self.command, path))
        trouble = front.trouble(self.command, path)
        if trouble in STATUSES:
            return self._reply(STATUSES[trouble], {"error": {"message": f"an injected {trouble}"}})
        if trouble == "late":
            front.late.append(call)
        answer = None if trouble in ("lost", "late") else front.cloud.answer(*call)
        if trouble == "slow":
            front.closing.wait(5)
        self.close_connection = bool(trouble)
        return None if trouble else self._reply(*answer)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def _versions(self, service):
        links = [{"rel": "self", "href": self.server.url(service)}]
        version = {"id": VERSIONS[service], "status": "CURRENT", "links": links}
        limits = {"min_version": "2.1", "version": "2.100"} if service == "compute" else {}
        return {"versions": [version | limits]}

    def _reply(self, status, body):
        content = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *words):
        pass


@contextlib.contextmanager
def serving(cloud):
    with Front(cloud) as front:
        threading.Thread(target=front.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield front
        finally:
            front.closing.set()
            front.shutdown()
