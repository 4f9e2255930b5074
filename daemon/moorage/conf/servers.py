"""Options of servers."""

from oslo_config import cfg

SECTIONS: dict[str, list[cfg.Opt]] = {
    "servers": [
        cfg.StrOpt(
            "backend",
            default="builtin",
            choices=[
                ("builtin", "moorage's own networks and ports."),
                ("nova_network", "As builtin, but refuses subnet, port and port_extra_properties."),
                ("openstack", "Servers in Nova, and ports in Neutron. See [openstack]."),
            ],
            help="Where servers and their ports are made.",
        ),
        cfg.FloatOpt(
            "agent_timeout",
            default=300.0,
            min=0.1,
            help="Seconds to wait for a compute agent to answer a call.",
        ),
    ],
    "openstack": [
        cfg.StrOpt(
            "cloud",
            help="The entry of clouds.yaml for the server back end openstack. Without it, "
            "keystoneauth's usual options are read from this section.",
        ),
        *(
            cfg.URIOpt(f"{kind}_endpoint_override", help=f"{name}'s URL. Default: the catalog's.")
            for kind, name in (("compute", "Nova"), ("network", "Neutron"), ("image", "Glance"))
        ),
        cfg.FloatOpt(
            "build_timeout",
            default=1800.0,
            min=0.1,
            help="Seconds that Nova may take to build or delete a server, or to detach a port.",
        ),
        cfg.FloatOpt(
            "settle_time",
            default=120.0,
            min=0.0,
            help="Seconds before a call that got no answer may be sent again. "
            "Keep it above the longest time for which the cloud works on a call.",
        ),
        cfg.FloatOpt(
            "poll_interval", default=2.0, min=0.05, help="Seconds between polls of a busy server."
        ),
    ],
}
