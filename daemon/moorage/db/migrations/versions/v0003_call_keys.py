"""Changes the keys of a server's calls to OpenStack from sentences to an action and its targets."""

import json
import re

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_KEYS = {  # the first that matches applies
    r"set the server's": "update_server",
    r"(\w+) the (port|server)\b": r"\1_\2",
    r"see Nova finish its work on": "await_server",
    r"lead (\S+) to": r"associate \1",
    r"let go of": "disassociate",
}


def upgrade() -> None:
    servers = sa.table("servers", sa.column("id"), sa.column("record"))
    for name, text in op.get_bind().execute(servers.select()).all():
        server = json.loads(text)
        if sent := server.get("sent"):
            sent["key"] = _new_key(sent["key"])
        if made := server.get("build", {}).get("journal", {}).get("made"):
            made[:] = map(_new_key, made)
        if sent or made:
            op.execute(servers.update().filter_by(id=name).values(record=json.dumps(server)))


def _new_key(key: str) -> str:
    for old, new in _KEYS.items():
        if found := re.match(old, key):
            return found.expand(new) + key[found.end() :]
    return key
