"""Plans many moves at once. Nothing here does I/O, and `planner.plan` is the way in."""
