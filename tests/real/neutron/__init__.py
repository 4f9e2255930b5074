"""Tests against a real Neutron and its L3 agent: `tox -e neutron`."""
