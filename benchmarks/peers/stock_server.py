"""A stock oslo.messaging server on the topic `stock`, which decides and stores nothing."""

import logging
import sys
import threading

import oslo_messaging
from oslo_config import cfg


class Endpoint:
    def __init__(self, notifier):
        self._notifier = notifier

    def nothing(self, context, **arguments):
        return None

    def notify(self, context, request_spec, filter_properties):
        self._notifier.info(context, "placed", {"instance_uuids": request_spec["instance_uuids"]})


def main(url):
    logging.disable(logging.WARNING)
    conf = cfg.ConfigOpts()
    conf([])
    events = oslo_messaging.get_notification_transport(conf, url)
    notifier = oslo_messaging.Notifier(events, "stock", "messagingv2", topics=["stock-events"])
    target = oslo_messaging.Target("moorage", "stock", server="stock")
    transport = oslo_messaging.get_rpc_transport(conf, url)
    oslo_messaging.get_rpc_server(transport, target, [Endpoint(notifier)], "threading").start()
    threading.Event().wait()


if __name__ == "__main__":
    main(sys.argv[1])
