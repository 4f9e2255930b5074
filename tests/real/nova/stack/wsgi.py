"""Serves one of a stack's HTTP services.

Usage: python -m tests.real.nova.stack.wsgi DIRECTORY SERVICE
"""

import importlib.metadata
import json
import os
import sys
from pathlib import Path

from tests.real.nova.stack import stubs
from tests.real.nova.stack.contents import NOAUTH_PROJECT, PROJECT, USER


def nova_api(settings):
    if importlib.metadata.version("nova").startswith("29."):
        from nova.api.openstack.compute import wsgi

        application = wsgi.init_application()
    else:
        from nova.wsgi.osapi_compute import application

    administrator = {
        "HTTP_X_USER_ID": USER,
        "HTTP_X_PROJECT_ID": NOAUTH_PROJECT if settings["neutron"] else PROJECT,
        "HTTP_X_ROLES": "admin,member,reader",
    }
    identity = {} if settings["keystone"] else administrator

    def app(environ, start_response):
        path = environ["PATH_INFO"].removeprefix("/v2.1")
        environ.update(identity, SCRIPT_NAME="/v2.1", PATH_INFO=path)
        return application(environ, start_response)

    return app


def placement(settings):
    from placement import db_api, wsgi

    application = wsgi.init_application()
    db_api.get_placement_engine().dispose()  # or the workers would share its connections
    return application


def keystone(settings):
    from keystone.wsgi.api import application

    return application


APPLICATIONS = {
    "api": nova_api,
    "placement": placement,
    "keystone": keystone,
    "stubs": lambda settings: stubs.application,
}


def main():
    directory, service = sys.argv[1:]
    del sys.argv[1:]  # the services parse the command line
    os.environ[f"OS_{'NOVA' if service == 'api' else service.upper()}_CONFIG_DIR"] = directory
    settings = json.loads(Path(directory, "stack.json").read_text())
    application = APPLICATIONS[service](settings)
    # Imported late, since Nova 29 has eventlet patch the standard library as it loads.
    import socketserver
    from wsgiref import simple_server

    class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
        daemon_threads, request_queue_size = True, 128

    server = simple_server.make_server("127.0.0.1", settings["ports"][service], application, Server)
    for _ in range(settings["workers"] - 1 if service == "placement" else 0):
        if not os.fork():
            break
    server.serve_forever()


if __name__ == "__main__":
    main()
