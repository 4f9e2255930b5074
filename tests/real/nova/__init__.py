"""moorage against a real Nova. Run with `tox -e nova`."""
