"""Takes requests and sends messages, through RabbitMQ or the daemon's own socket."""
