"""The life of instances: claims, hosts' reports about them, and moves."""
