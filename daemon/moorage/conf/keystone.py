"""The options that keystoneauth reads from moorage's sections."""

from collections.abc import Set

from moorage_rpc import config

_SECTIONS = {"neutron_scheduler", "nova_moves", "openstack"}


def option_names(sections: Set[str]) -> set[tuple[str, str]]:
    """Returns the keystoneauth options, of any `auth_type`, that these sections may hold."""
    if not (sections := sections & _SECTIONS):
        return set()
    from keystoneauth1 import loading  # slow to import

    opts = [
        *loading.get_auth_common_conf_options(),
        *loading.get_session_conf_options(),
        *loading.get_adapter_conf_options(),
    ]
    for auth_type in loading.get_available_plugin_names():
        opts += loading.get_auth_plugin_conf_options(auth_type)
    return {
        (group, spelling)
        for section in sections
        for opt in opts
        for group, name in config.spellings(section, opt)
        for spelling in (name, name.replace("-", "_"))
    }
