"""Options of router scheduling and failover."""

from oslo_config import cfg

SECTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [
        cfg.StrOpt(
            "router_scheduler_driver",
            default="least_routers",
            help="How an agent is chosen: least_routers, az_least_routers, chance, another entry "
            "point in moorage.router_drivers, or a class path.",
        ),
        cfg.BoolOpt(
            "router_auto_schedule",
            default=True,
            help="Bind new routers at once, and waiting ones when an agent appears.",
        ),
        cfg.BoolOpt(
            "allow_automatic_l3agent_failover",
            default=True,
            help="Move the routers of a dead L3 agent.",
        ),
        cfg.ListOpt(
            "default_availability_zones",
            default=[],
            help="The zone hints of a router that has none. As in Neutron, only a driver that "
            "knows zones, such as az_least_routers, follows hints.",
        ),
        cfg.BoolOpt(
            "enable_new_agents",
            default=True,
            help="If false, an L3 agent is closed from its first report until it is opened.",
        ),
        cfg.BoolOpt(
            "enable_services_on_agents_with_admin_state_down",
            default=False,
            help="Let routers be bound by hand to a closed agent. Beside Neutron, it also means "
            "that a disabled agent still runs its routers.",
        ),
        cfg.BoolOpt(
            "router_distributed",
            default=False,
            help="Make a new router distributed unless it says otherwise.",
        ),
        cfg.BoolOpt(
            "enable_dvr",
            default=True,
            help="If false, and router_distributed is too, no router can be made distributed.",
        ),
        cfg.BoolOpt(
            "enable_snat_by_default",
            default=True,
            help="The enable_snat of a new gateway that states none.",
        ),
        cfg.ListOpt(
            "service_plugins",
            default=[],
            help="Neutron's plug-ins. ovn-router is refused, and the others have no effect.",
        ),
        cfg.BoolOpt("l3_ha", default=False, help="Make a router HA unless it says otherwise."),
        cfg.IntOpt(
            "min_l3_agents_per_router",
            default=2,
            min=1,
            help="An HA router waits until this many agents are eligible. The default is 1 if the "
            "maximum is.",
        ),
        cfg.IntOpt(
            "max_l3_agents_per_router",
            default=3,
            min=0,
            help="An HA router is scheduled to at most this many agents. 0: no limit.",
        ),
        cfg.StrOpt(
            "l3_ha_net_cidr",
            default="169.254.192.0/18",
            help="The subnet of each project's HA network.",
        ),
    ],
    "l3": [
        cfg.BoolOpt(
            "serve_neutron_agents",
            default=False,
            help="Answer stock neutron-l3-agents in place of neutron-server, and give routers "
            "their ports. It needs a broker, and a vhost that no neutron-server uses.",
        ),
        cfg.IntOpt(
            "mtu",
            default=1500,
            min=68,
            max=65535,
            help="The MTU that stock agents give each port of a router.",
        ),
    ],
    "failover": [
        cfg.FloatOpt(
            "check_interval",
            default=1.0,
            min=0.05,
            help="Seconds between two checks of the agents' heartbeats.",
        ),
        cfg.FloatOpt(
            "max_down_fraction",
            default=0.5,
            min=0,
            max=1,
            help="The brake: move nothing while a larger share of the open L3 agents looks dead.",
        ),
        cfg.StrOpt(
            "mode",
            default="act",
            choices=[("act", "Move the routers."), ("observe", "Only report what would move.")],
            help="What failover does about a dead agent.",
        ),
    ],
}
