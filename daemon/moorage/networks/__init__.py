"""Networks, subnets, ports and floating IPs."""
