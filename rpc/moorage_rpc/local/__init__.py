"""oslo.messaging without a broker: the URL `moorage:///STATE_PATH` reaches the daemon's socket."""
