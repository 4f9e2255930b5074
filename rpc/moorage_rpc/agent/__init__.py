"""The reference L3 and compute agent. `docs/agent.md` is its manual."""
