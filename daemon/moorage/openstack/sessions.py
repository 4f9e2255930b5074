"""Credentials and endpoints, from a section with keystoneauth's usual options."""

from typing import Any

import keystoneauth1.exceptions
from keystoneauth1 import loading
from oslo_config import cfg

from moorage_rpc import config
from moorage_rpc.exceptions import InvalidConfiguration

_TIMEOUT_SECONDS = 60


def adapter(conf: cfg.ConfigOpts, section: str, service_type: str, **fixed: Any) -> Any:
    """A keystoneauth adapter, which connects on first use. `fixed` overrides its options."""
    loading.register_auth_conf_options(conf, section)
    loading.register_session_conf_options(conf, section)
    loading.register_adapter_conf_options(conf, section, include_deprecated=False)
    options = conf[section]
    config.values(conf, section, options)
    try:
        auth_section = options.auth_section or section
        loading.register_auth_conf_options(conf, auth_section)
        if auth_type := conf[auth_section].auth_type:
            conf.register_opts(loading.get_auth_plugin_conf_options(auth_type), auth_section)
            config.values(conf, auth_section, conf[auth_section])  # keystoneauth would quote them
        auth = loading.load_auth_from_conf_options(conf, section)
        session = loading.load_session_from_conf_options(
            conf, section, auth=auth, timeout=options.timeout or _TIMEOUT_SECONDS
        )
        interface = options.valid_interfaces or ["internal", "public"]
        return loading.load_adapter_from_conf_options(
            conf,
            section,
            session=session,
            auth=auth,
            service_type=options.service_type or service_type,
            interface=interface,
            **fixed,
        )
    except (keystoneauth1.exceptions.ClientException, cfg.Error, TypeError) as error:
        raise InvalidConfiguration(f"[{section}]: {error}") from None
