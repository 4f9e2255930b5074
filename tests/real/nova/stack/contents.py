"""The accounts, images and flavors that a stack starts with."""

PROJECT, USER = "1" * 32, "2" * 32  # every caller's, to a Nova without Keystone
NOAUTH_PROJECT = "fake_project_id"  # every caller's, to a Neutron without Keystone
REGION, PASSWORD = "RegionOne", "lab-password"
ACCOUNTS = {  # user: project, roles
    "admin": ("admin", ()),  # Keystone's bootstrap gives it its roles
    "demo": ("demo", ("member",)),
    "nova": ("service", ("admin", "service")),
    "placement": ("service", ("admin", "service")),
}
PLAIN_IMAGE = "aaaaaaaa-0000-4000-8000-000000000001"
IMAGES = {  # id: properties
    PLAIN_IMAGE: {},
    "aaaaaaaa-0000-4000-8000-000000000002": {
        "hw_architecture": "x86_64",
        "img_hv_type": "fake",
        "hw_vm_mode": "hvm",
        "os_distro": "debian",
        "trait:COMPUTE_IMAGE_TYPE_RAW": "required",
    },
}
IMAGE_NAMES = dict(zip(("plain", "other"), IMAGES, strict=True))  # only in the listing
FLAVOR = {"id": "1", "name": "small", "vcpus": 1, "ram": 512, "disk": 1}
GPU = {"vendor_id": "10de", "product_id": "20b5"}
_DEDICATED = {"hw:cpu_policy": "dedicated"}
_NEAR_A_GPU = {"pci_passthrough:alias": "gpu:1", "hw:pci_numa_affinity_policy": "required"}
TOPOLOGY_FLAVORS = {  # id: vCPUs, extra specs
    "pinned": (4, _DEDICATED | {"hw:mem_page_size": "large"}),
    "gpu": (4, _DEDICATED | _NEAR_A_GPU),
    "too-wide": (10, _DEDICATED),  # fits in Placement, and in no NUMA cell
    "too-large": (999, {"hw_rng:allowed": "true"}),  # an ordinary flavor that fits nowhere
}
