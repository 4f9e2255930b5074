# A small cloud in two zones. Load it with: moorage inventory load example-cloud.yaml
hosts:
- {host: cmp-01, vcpus: 32, memory_mb: 131072, local_gb: 2000, memory_mb_used: 98304, vcpus_used: 40}
- {host: cmp-02, vcpus: 32, memory_mb: 131072, local_gb: 2000, memory_mb_used: 16384, vcpus_used: 8}
- {host: cmp-03, vcpus: 48, memory_mb: 196608, local_gb: 4000, memory_mb_used: 65536, vcpus_used: 24}
- {host: cmp-04, vcpus: 48, memory_mb: 196608, local_gb: 4000, disabled: true}
- {host: gpu-01, vcpus: 16, memory_mb: 65536, local_gb: 1000, resources: {VGPU: 4}, traits: [CUSTOM_NVME]}

aggregates:
- {name: east, hosts: [cmp-01, cmp-02, gpu-01], metadata: {availability_zone: east}}
- {name: west, hosts: [cmp-03, cmp-04], metadata: {availability_zone: west}}

server_groups:
- {uuid: web, policy: anti-affinity}
