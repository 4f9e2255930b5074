"""Where moorage and its agents listen, and how much one message may hold."""

EXCHANGE = "moorage"
TOPIC = "moorage"
VERSION = "1.0"

L3_AGENT_TOPIC = "l3_agent"
COMPUTE_AGENT_TOPIC = "moorage_compute"

MAX_MESSAGE_BYTES = 16 * 2**20
MAX_NESTING = 64
MAX_FILE_NESTING = 100  # a template's functions add levels that its message will not have
