edge:
  projects: [blue, green]
  largeMemoryMb: 131072
  largeHosts: []  # hooks/large-hosts keeps this current
