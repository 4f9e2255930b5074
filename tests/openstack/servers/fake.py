"""As much Nova, Neutron and Glance as servers need. `scenarios.py` holds it to the real ones."""

import copy
import ipaddress
import itertools
import uuid

IMAGES = {
    "plain": "aaaaaaaa-0000-4000-8000-000000000001",
    "other": "aaaaaaaa-0000-4000-8000-000000000002",
}
PAGE = 3  # so that every test meets paging


class Refusal(Exception):
    pass


class FakeCloud:
    """What Nova does in the background happens at the next `pass_time`."""

    def __init__(self):
        kinds = "networks subnets routers ports floatingips security_groups servers flavors images"
        self.all = {kind: {} for kind in kinds.split()}
        self.soft_deletes = self.ignores_locks = False
        self._last_seen = {}
        self._background, self._count = [], itertools.count(1)
        self._add("security_groups", name="default")
        self._create_flavors({"id": "1", "name": "small", "vcpus": 1, "ram": 512, "disk": 1})
        for name, image_id in IMAGES.items():
            self._add("images", id=image_id, name=name)

    def pass_time(self):
        due, self._background = self._background, []
        for work in due:
            work()

    def route(self, router_id, subnet_id):
        """Here a floating IP reaches any subnet."""

    def answer(self, service, method, path, body=None, query=None, if_match=None):
        kind, *rest = path.removesuffix("/detail").replace("security-", "security_").split("/")[1:]
        self._count_revisions()
        try:
            if (
                if_match
                and if_match != f"revision_number={self._get(kind, rest[0])['revision_number']}"
            ):
                raise Refusal(412, "RevisionNumberConstraintFailed", f"Constrained to {if_match}")
            return 200, copy.deepcopy(self._route(method, kind, rest, body, query or {}))
        except Refusal as refusal:
            status, name, message = refusal.args
            if service == "network":
                return status, {"NeutronError": {"type": name, "message": message, "detail": ""}}
            return status, {name: {"code": status, "message": message}}

    def _count_revisions(self):
        for key, record in (self.all["ports"] | self.all["floatingips"]).items():
            if self._last_seen.get(key) != record:
                record["revision_number"] = record.get("revision_number", 0) + 1
                self._last_seen[key] = dict(record)

    def _route(self, method, kind, rest, body, query):
        one = kind[:-1]
        if not rest and method == "GET":
            return self._list(kind, query)
        if not rest:
            create = getattr(self, f"_create_{kind}", lambda fields: self._add(kind, **fields))
            return {one: create(body[one])}
        record = self._get(kind, rest[0])
        if rest[1:]:
            return self._act(record, method, rest[1:], body)
        if method == "DELETE":
            return getattr(self, f"_delete_{kind}")(record)
        if method == "PUT":
            getattr(self, f"_update_{kind}", dict.update)(record, body[one])
        return {one: record}

    def _list(self, kind, query):
        def fits(record, key, values):
            return set(values) <= set(record[key]) if key == "tags" else record[key] in values

        filters = {key: query[key] for key in query.keys() - {"marker", "is_public"}}
        found = [
            each
            for key, each in sorted(self.all[kind].items())
            if key > query.get("marker", [""])[0]
            and each.get("status") != "SOFT_DELETED"
            and all(fits(each, *pair) for pair in filters.items())
        ]
        if len(found) <= PAGE:
            return {kind: found}
        link = {"rel": "next", "href": f"/{kind}?marker={found[PAGE - 1]['id']}"}
        return {kind: found[:PAGE], f"{kind}_links": [link]}

    def _get(self, kind, key):
        if key not in self.all[kind]:
            raise Refusal(404, "itemNotFound", f"{key} could not be found.")
        return self.all[kind][key]

    def _add(self, kind, **fields):
        number = next(self._count)
        record = {"id": str(uuid.UUID(int=number)), "name": "", "description": ""}
        record |= {"project_id": "project", "created_at": f"{number:08}", **fields}
        self.all[kind][record["id"]] = record
        return record

    # Neutron

    def _ports(self, **fields):
        return [port for port in self.all["ports"].values() if fields.items() <= port.items()]

    def _address(self, network_id, subnet_id=None, ip_address=None):
        subnets = [s for s in self.all["subnets"].values() if s["network_id"] == network_id]
        subnet = self._get("subnets", subnet_id or subnets[0]["id"])
        taken = {p["fixed_ips"][0]["ip_address"] for p in self._ports(network_id=network_id)}
        if ip_address in taken:
            message = f"IP address {ip_address} already allocated in subnet {subnet['id']}"
            raise Refusal(409, "IpAddressAlreadyAllocated", message)
        hosts = itertools.islice(ipaddress.ip_network(subnet["cidr"]).hosts(), 1, None)
        if not (address := ip_address or next((str(a) for a in hosts if str(a) not in taken), "")):
            message = f"No more IP addresses available on network {network_id}."
            raise Refusal(409, "IpAddressGenerationFailure", message)
        return {"subnet_id": subnet["id"], "ip_address": address}

    def _create_ports(self, fields):
        number = next(self._count)
        port = {
            "mac_address": f"fa:16:3e:00:{number // 256:02x}:{number % 256:02x}",
            "security_groups": [min(self.all["security_groups"])],
            "device_id": "",
            "device_owner": "",
            "binding:vnic_type": "normal",
            "admin_state_up": True,
            "port_security_enabled": True,
            "allowed_address_pairs": [],
        }
        if fields.get("port_security_enabled") is False:
            port["security_groups"] = []
        address = self._address(fields["network_id"], **fields.get("fixed_ips", [{}])[0])
        port |= {"id": str(uuid.UUID(int=number)), "name": "", "description": ""}
        port |= {"network_id": fields["network_id"], "fixed_ips": []}
        self._update_ports(port, fields)
        return self._add("ports", **port | {"fixed_ips": [address]})

    def _update_ports(self, port, fields):
        if unknown := fields.keys() - port.keys():
            raise Refusal(400, "HTTPBadRequest", f"Unrecognized attribute(s) '{min(unknown)}'")
        if (mac := fields.get("mac_address", port["mac_address"])) != port["mac_address"]:
            if port["device_id"]:
                raise Refusal(409, "PortBound", "The port is already bound")
            if self._ports(network_id=port["network_id"], mac_address=mac):
                raise Refusal(409, "MacAddressInUse", f"The mac address {mac} is in use.")
        port |= fields
        pairs = port["allowed_address_pairs"]
        port["allowed_address_pairs"] = [{"mac_address": mac} | pair for pair in pairs]

    def _delete_ports(self, port):
        del self.all["ports"][port["id"]]
        for floating in self.all["floatingips"].values():
            if floating["port_id"] == port["id"]:
                floating["port_id"] = None

    def _create_floatingips(self, fields):
        address = f"203.0.113.{len(self.all['floatingips']) + 2}"
        return self._add("floatingips", floating_ip_address=address, port_id=None)

    def _update_floatingips(self, floating, fields):
        if port_id := fields["port_id"]:
            addresses = [each["ip_address"] for each in self._get("ports", port_id)["fixed_ips"]]
            if len(addresses) > 1 and "fixed_ip_address" not in fields:
                raise Refusal(400, "BadRequest", "The port has multiple fixed IPv4 addresses")
            fields = {"fixed_ip_address": addresses[0]} | fields
            others = [each for each in self.all["floatingips"].values() if each is not floating]
            if any(each["port_id"] == port_id for each in others):
                raise Refusal(409, "FloatingIPPortAlreadyAssociated", "It has a floating IP")
        floating |= {"fixed_ip_address": None} | fields

    # Nova

    def _create_flavors(self, fields):
        return self._add("flavors", **{"swap": "", "OS-FLV-EXT-DATA:ephemeral": 0} | fields)

    def _free_port(self, port_id):
        if (port := self._get("ports", port_id))["device_id"]:
            raise Refusal(409, "conflictingRequest", f"Port {port_id} is still in use.")
        return port

    def _create_servers(self, fields):
        mapping = fields.get("block_device_mapping_v2")
        if mapping and all(each["boot_index"] != 0 for each in mapping):
            raise Refusal(400, "badRequest", "Block Device Mapping is Invalid: Boot sequence")
        if not mapping and fields["imageRef"] not in self.all["images"]:
            raise Refusal(400, "badRequest", "Can not find requested image")
        items = [] if fields["networks"] == "none" else fields["networks"]
        ports = [self._free_port(item["port"]) for item in items]
        defaults = {"status": "BUILD", "tags": [], "metadata": {}, "description": None}
        server = self._add("servers", **defaults | {"OS-EXT-STS:task_state": None} | fields)

        def build():
            is_huge = self.all["flavors"][fields["flavorRef"]]["vcpus"] > 1000
            if is_huge or any(port["device_id"] for port in ports):
                reason = "No valid host was found. " if is_huge else "A port is still in use."
                server.update(status="ERROR", fault={"message": reason})
                return
            server.update({"status": "ACTIVE", "OS-EXT-SRV-ATTR:host": "compute-1"})
            for port in ports:
                port["device_id"] = server["id"]

        self._background.append(build)
        return {"id": server["id"]}

    def _delete_servers(self, server, force=False):
        def delete():
            server["OS-EXT-STS:task_state"] = None
            if self.soft_deletes and not force and server["status"] == "ACTIVE":
                server["status"] = "SOFT_DELETED"
                return
            self.all["servers"].pop(server["id"], None)
            for port in self._ports(device_id=server["id"]):
                port["device_id"] = ""

        self._refuse_if_locked(server)
        server["OS-EXT-STS:task_state"] = "deleting"
        self._background.append(delete)

    def _act(self, server, method, words, body):
        if words[0] == "action":
            if "forceDelete" in body:
                return self._delete_servers(server, force=True)
            return server.update(locked="lock" in body)
        if words[0] != "tags":
            self._refuse_if_locked(server)
        if server["status"] != "ACTIVE" or server["OS-EXT-STS:task_state"]:
            raise Refusal(409, "conflictingRequest", f"It is in vm_state {server['status']}")
        if words[0] != "os-interface":
            return server.update(body)
        if method == "POST":
            port = self._free_port(body["interfaceAttachment"]["port_id"])
            return port.update(device_id=server["id"])
        if (port := self._get("ports", words[1]))["device_id"] != server["id"]:
            raise Refusal(404, "itemNotFound", f"Port {port['id']} is not attached")
        return self._background.append(lambda: port.update(device_id=""))

    def _refuse_if_locked(self, server):
        if server.get("locked") and not self.ignores_locks:
            raise Refusal(409, "conflictingRequest", f"Instance {server['id']} is locked")
