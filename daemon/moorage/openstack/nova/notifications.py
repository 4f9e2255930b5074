"""Sends nova-scheduler's notifications, after the request has been answered."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import oslo_messaging
from oslo_config import cfg

from moorage.instances.decisions import EVENT
from moorage.openstack.nova.backlog import Backlog
from moorage.openstack.nova.payloads import Spec
from moorage.openstack.nova.scheduler import exchange_of
from moorage.openstack.nova.selection import Selection
from moorage.records import Json
from moorage_rpc.transport import get_notification_transport

_MOST_WAITING = 2000  # events, of about 20 kB for each request
_HARMLESS = (
    *("user", "user_id", "user_name", "user_domain", "user_identity", "domain", "system_scope"),
    *("project", "project_id", "project_name", "project_domain", "roles", "is_admin"),
    *("request_id", "global_request_id", "timestamp"),
)


class _Context(dict[str, Any]):
    """A request's context without its token. oslo.messaging would discard a plain dict."""

    def redacted_copy(self) -> Json:
        return dict(self)


class _Event(NamedTuple):
    phase: str
    context: _Context
    spec: Callable[[], Spec]  # built in the backlog's thread, where a fault fails no request


class Notifications:
    """Sends `.start` and `.end` in the formats, and with the drivers, that nova.conf names."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.backlog = Backlog("scheduler notifications", _MOST_WAITING, self._send, batch_size=1)
        self._legacy = self._versioned = None
        if not set(conf.oslo_messaging_notifications.driver) - {"", "noop"}:
            return
        transport = get_notification_transport(conf, exchange_of(conf), self.backlog.note_loss)
        options = conf.notifications
        if options.notification_format != "versioned":
            self._legacy = oslo_messaging.Notifier(transport, f"scheduler.{conf.host}")
        if options.notification_format != "unversioned":
            self._versioned = oslo_messaging.Notifier(
                transport,
                f"nova-scheduler:{conf.host}",
                topics=options.versioned_notifications_topics,
            )

    def note(self, context: Json, primitive: Json, selection: Selection) -> None:
        """Queues the events of a request for which Placement had candidates."""
        if not (self._legacy or self._versioned):
            return
        safe = _Context({key: context[key] for key in _HARMLESS if key in context})
        query, named, choices = selection.query, selection.named_node, selection.choices
        last_uuid = choices[-1].instance_uuid if choices else None
        hosts = [each.node.host for each in choices]

        def asked() -> Spec:
            return Spec.of(primitive).narrowed(query, named)

        self.backlog.add(_Event("start", safe, asked))
        if last_uuid:
            self.backlog.add(_Event("end", safe, lambda: asked().placed(last_uuid, hosts)))

    def _send(self, events: Sequence[_Event]) -> None:
        for phase, context, spec in events:
            if self._legacy:
                self._legacy.info(context, f"{EVENT}.{phase}", spec().legacy())
            if self._versioned:
                self._versioned.info(context, f"{EVENT}.{phase}", spec().versioned())
