"""Tells an explicit value from a default. Some defaults differ beside Nova or Neutron."""

from oslo_config import cfg


def is_set(conf: cfg.ConfigOpts, name: str, section: str | None = None) -> bool:
    place = conf.get_location(name, section)
    return place is not None and place.location != cfg.Locations.opt_default
