"""The server back end `openstack`: instances in Nova, and their ports in Neutron."""
