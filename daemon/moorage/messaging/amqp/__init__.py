"""Consumes and publishes through RabbitMQ."""
