"""Shows Nova's hosts and servers through moorage's commands, health and metrics."""
