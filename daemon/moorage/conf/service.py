"""Options of the daemon itself."""

from oslo_config import cfg

SECTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [
        cfg.IntOpt(
            "agent_down_time",
            default=75,
            min=1,
            help="Seconds of silence after which an L3 agent is dead.",
        ),
        cfg.IntOpt(
            "service_down_time",
            default=60,
            min=1,
            help="Seconds of silence after which a compute agent is dead.",
        ),
    ],
    "http": [
        cfg.StrOpt(
            "bind",
            help="ADDRESS:PORT on which to serve /healthcheck and /metrics, with no password. "
            "Unset: they are not served.",
        ),
    ],
    "limits": [
        cfg.IntOpt(
            "outbox",
            default=1_000_000,
            min=1,
            help="Requests wait on the broker while about this many messages wait to be sent.",
        ),
        cfg.IntOpt(
            "unread_notifications",
            default=100_000,
            min=0,
            help="New notifications skip a queue that has this many unread messages and no "
            "listener. 0: never.",
        ),
    ],
    "moorage_database": [
        cfg.StrOpt(
            "connection",
            secret=True,
            help="The SQLAlchemy URL of moorage's own database: sqlite, mysql+pymysql or "
            "postgresql+psycopg2. Unset: SQLite under state_path.",
        ),
    ],
}
