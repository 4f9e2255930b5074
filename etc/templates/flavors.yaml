small: {vcpus: 1, memory_mb: 2048, root_gb: 20}
medium: {vcpus: 2, memory_mb: 4096, root_gb: 40}
