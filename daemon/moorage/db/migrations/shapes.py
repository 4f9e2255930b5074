"""Column types and table shapes for migrations.

They repeat those in `db.tables`, because that file follows the schema and this one never changes.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

NAME = sa.String(255)
JSON = sa.Text().with_variant(mysql.LONGTEXT(), "mysql")
BYTES = sa.LargeBinary().with_variant(mysql.LONGBLOB(), "mysql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def create_table(name: str, keys: list[sa.Column[Any]], *parts: Any, **required: Any) -> sa.Table:
    columns = [sa.Column(column, kind, nullable=False) for column, kind in required.items()]
    options: dict[str, Any] = {"mysql_engine": "InnoDB", "mysql_collate": "utf8mb4_bin"}
    # MariaDB commits each statement, so a run that was cut short has left some tables behind.
    return op.create_table(name, *keys, *parts, *columns, if_not_exists=True, **options)


def serial(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, SERIAL, primary_key=True, autoincrement=False) for name in names]


def create_records(table: str, /, *constraints: Any, **fields: Any) -> None:
    key = sa.Column("id", sa.String(512), primary_key=True)
    columns = [sa.Column(name, kind) for name, kind in fields.items()]
    create_table(table, [key], *columns, *constraints, record=JSON)
