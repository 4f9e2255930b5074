"""Endpoints for stock oslo.messaging servers, which keep what they hear."""

import oslo_messaging


class L3Agent:
    target = oslo_messaging.Target(version="1.4")

    def __init__(self):
        self.added, self.removed = [], []

    def router_added_to_agent(self, context, payload):
        self.added += payload

    def router_removed_from_agent(self, context, payload):
        self.removed.append(payload["router_id"])


class Listener:
    def __init__(self):
        self._heard = []

    def on(self, transport):
        target = oslo_messaging.Target("moorage", "notifications")
        return oslo_messaging.get_notification_listener(transport, [target], [self], "threading")

    def info(self, context, publisher_id, event_type, payload, metadata):
        self._heard.append((event_type, payload))

    error = info

    def events(self, event_type):
        return [payload for kind, payload in list(self._heard) if kind == event_type]
