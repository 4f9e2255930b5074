"""Places instances on hosts. `scheduler` decides; `room` stores what it decided."""
