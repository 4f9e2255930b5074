"""Binds routers to L3 agents. `planner` decides, and `bindings` applies its decisions."""
