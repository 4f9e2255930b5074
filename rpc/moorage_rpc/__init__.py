"""What other services import to talk to moorage. Start at `moorage_rpc.client`."""
