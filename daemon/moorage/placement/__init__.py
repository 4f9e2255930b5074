"""Places instances on hosts. `Scheduler` decides, and `Placement` stores its decisions."""
