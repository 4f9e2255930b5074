"""In place of nova-scheduler, or in its shadow. Nothing here imports nova."""
