"""The operator's command, `moorage`."""
