"""Working with a real OpenStack cloud, whose own services keep the state."""
