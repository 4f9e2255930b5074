"""NUMA cells and PCI devices in nova-scheduler's place. `placement.topology` does the fit."""
