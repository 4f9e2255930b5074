"""The reference L3 and compute agent. `docs/extending/agent.md` is its manual."""
