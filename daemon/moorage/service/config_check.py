"""Validates a configuration for `moorage config check`."""

from typing import Any

from oslo_config import cfg

import moorage.conf
from moorage.db import engine
from moorage.messaging.sender import notification_drivers
from moorage.openstack import modes
from moorage.placement.policy import Policy
from moorage.placement.topology.aliases import Aliases
from moorage.routers.ha_ports import ha_subnet
from moorage.routers.queries import load_rules
from moorage.service.monitoring import http
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.text import MASK, mask_url

_URL_OPTIONS = ("transport_url", "connection")  # one that is no URL is masked whole


def check(conf: cfg.ConfigOpts) -> dict[str, dict[str, Any]]:
    """Returns the options in force. Raises if the daemon could not start."""
    policy = Policy(conf)
    Aliases(conf.pci.alias)
    ha_subnet(conf)
    modes.build(conf)
    if conf.http.bind:
        http.address(conf.http.bind)
    if conf.transport_url:
        Broker(conf, conf.transport_url)
    if conf.moorage_database.connection:
        engine.create_engine(engine.database_url(conf))

    sections = moorage.conf.values(conf)
    for values in sections.values():
        values |= {name: _masked(name, value) for name, value in values.items()}
    sections["DEFAULT"]["router_scheduler_driver"] = load_rules(conf)[0]
    sections["scheduler"]["driver"] = policy.driver_name
    sections["filter_scheduler"] |= {
        "enabled_filters": [each.name for each in policy.enabled],
        "implied_filters": [each.name for each in policy.implied],
        "weight_classes": [each.name for each in policy.weighers],
    }
    sections["oslo_messaging_notifications"]["driver"] = notification_drivers(conf)
    return sections


def _masked(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_masked(name, each) for each in value]
    if not (value and isinstance(value, str)):
        return value
    if "://" in value:
        return mask_url(value)
    return MASK if name in _URL_OPTIONS else value
