"""The daemon: it answers requests through the components, and runs the background work."""
