"""Makes an openstacksdk connection from the section [openstack]."""

import re
from typing import Any

import keystoneauth1.exceptions
from oslo_config import cfg

from moorage.openstack import sessions
from moorage_rpc.exceptions import InvalidConfiguration

_SECTION = "openstack"


def connect(conf: cfg.ConfigOpts) -> Any:
    """Checks the options. The connection reaches the cloud only on first use."""
    try:
        import openstack.connection
        import openstack.exceptions
    except ImportError:
        raise InvalidConfiguration(
            "[servers] backend = openstack needs openstacksdk: pip install 'moorage[openstack]'"
        ) from None
    options = conf[_SECTION]
    adapter = sessions.adapter(conf, _SECTION, "compute")
    if bool(options.cloud) == bool(adapter.auth):
        raise InvalidConfiguration(f"[{_SECTION}] needs either cloud or auth_type, and not both")
    given = {name: options[name] for name in options if name.endswith("_endpoint_override")}
    given |= {"region_name": options.region_name, "interface": options.valid_interfaces}
    settings = {name: value for name, value in given.items() if value}
    # Neutron and Glance list their versions only at the root, and openstacksdk needs that list.
    for name in settings.keys() & {"network_endpoint_override", "image_endpoint_override"}:
        settings[name] = re.sub(r"/v2(\.0)?/?$", "", settings[name])
    try:
        if options.cloud:
            return openstack.connect(options.cloud, api_timeout=adapter.session.timeout, **settings)
        return openstack.connection.Connection(session=adapter.session, **settings)
    except (keystoneauth1.exceptions.ClientException, openstack.exceptions.SDKException) as error:
        raise InvalidConfiguration(f"[{_SECTION}]: {error}") from None
