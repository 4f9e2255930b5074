"""Named queues of durable tasks. It knows nothing of what the tasks do."""
