"""Binds routers to L3 agents. `planner` decides; `bindings` applies what it decided."""
