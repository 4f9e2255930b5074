"""The parts of nova_stack.py. They run in the environments of Nova and Keystone."""
