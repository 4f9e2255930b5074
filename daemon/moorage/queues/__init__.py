"""Named queues of durable tasks. Other packages register the handlers."""
