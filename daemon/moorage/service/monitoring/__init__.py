"""Shows how the daemon is doing: health, metrics, status and logs."""
