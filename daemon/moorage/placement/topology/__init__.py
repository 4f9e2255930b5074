"""NUMA cells, pinned CPUs, huge pages and PCI devices. Nothing here does I/O."""
