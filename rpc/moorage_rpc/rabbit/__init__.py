"""RabbitMQ as moorage's programs use it, under the options of a stock OpenStack service."""
