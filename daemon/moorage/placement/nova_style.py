"""Runs filters and weighers that were written for Nova, one host at a time."""

import inspect
from collections import defaultdict
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from oslo_config import cfg

from moorage.deadlines import in_time
from moorage.placement.cluster import NUMBER_FIELDS
from moorage.placement.hosts import Floats, Hosts, Mask
from moorage.placement.request import Request
from moorage.placement.rules import Filter, Weigher
from moorage.records import Json, plain


class NovaFilter(Filter):
    """Adapts a class with `host_passes(host_state, spec_obj)`."""

    is_local = False
    is_monotonic = False
    is_slow = True

    def __init__(self, conf: cfg.ConfigOpts, wrapped: Any) -> None:
        super().__init__(conf)
        self.name, self._wrapped = type(wrapped).__name__, wrapped
        self.reason = f"does not pass {self.name}"
        self.once_per_request = getattr(wrapped, "run_filter_once_per_request", False)
        self.runs_on_rebuild = getattr(wrapped, "RUN_ON_REBUILD", False)

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        spec, states = _Spec(hosts, request), _states(hosts, _listed_siblings(request))
        if filter_all := _own_method(self._wrapped, "filter_all"):
            passed = {id(state) for state in filter_all(list(states), spec) or ()}
            return np.array([id(state) in passed for state in states], bool)
        return np.array([bool(self._wrapped.host_passes(s, spec)) for s in in_time(states)], bool)


class NovaWeigher(Weigher):
    """Adapts a class with `_weigh_object(host_state, spec_obj)`."""

    is_local = False

    def __init__(self, conf: cfg.ConfigOpts, wrapped: Any) -> None:
        super().__init__(conf)
        self.name, self._wrapped = type(wrapped).__name__, wrapped
        self.minval = getattr(wrapped, "minval", None)
        self.maxval = getattr(wrapped, "maxval", None)

    def __call__(self, hosts: Hosts, request: Request) -> Floats:
        spec, states = _Spec(hosts, request), _states(hosts, _listed_siblings(request))
        if weigh_objects := _own_method(self._wrapped, "weigh_objects"):
            weighed = [SimpleNamespace(obj=state, weight=0.0) for state in states]
            return np.array(list(weigh_objects(weighed, spec)), float)
        return np.array([self._wrapped._weigh_object(s, spec) for s in in_time(states)], float)

    def multiplier(self, hosts: Hosts) -> float | Floats:
        multiplier: Any = getattr(self._wrapped, "weight_multiplier", lambda: 1.0)
        if not inspect.signature(multiplier).parameters:  # as it was before Nova 19
            return float(multiplier())
        return np.array([multiplier(state) for state in _states(hosts, {})], float)


def _own_method(plugin: Any, name: str) -> Any:
    """Returns the plug-in's method, unless it is only inherited from Nova's base class."""
    method = getattr(plugin, name, None)
    return None if getattr(method, "__module__", "").startswith("nova.") else method


def _listed_siblings(request: Request) -> Mapping[str, str]:
    """Nova lists a request's earlier instances on their hosts only if they are in a group."""
    return request.siblings if request.group or request.nova_spec is None else {}


class _Fields(dict[str, Any]):
    """A dictionary that can also be read by attribute, as Nova's objects can."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def obj_attr_is_set(self, name: str) -> bool:
        return name in self


class _Spec(_Fields):
    """Stands in for both Nova's `RequestSpec` and the `filter_properties` of older releases."""

    def __init__(self, hosts: Hosts, request: Request) -> None:
        flavor, owner = _Fields(plain(request.flavor)), plain(request.owner)
        image = _Fields(id=request.image.id, properties=_Fields(request.image.properties))
        super().__init__(plain(request.properties) | owner)
        sizes = "vcpus", "memory_mb", "root_gb", "ephemeral_gb", "swap"
        self.update(
            {name: flavor[name] for name in sizes},
            flavor=flavor,
            instance_type=flavor,
            image=image,
            instance_uuid=request.instance_uuid,
            num_instances=len(request.spec.instance_uuids),
            scheduler_hints=request.hints,
            request_spec=plain(request.spec) | {"instance_properties": owner, "image": image},
            instance_group=None,
        )
        if sent := request.nova_spec:
            self._add_novas_fields(sent)
        if group := request.group:
            cluster = hosts.cluster
            self["instance_group"] = _Fields(
                uuid=group.uuid,
                policy=group.policy,
                policies=[group.policy],
                rules={"max_server_per_host": group.max_per_host},
                members=sorted({*group.member_ids, *request.siblings}),
                hosts=sorted({cluster.table.host(int(r)).host for r in group.members.nonzero()[0]}),
            )

    def _add_novas_fields(self, sent: Json) -> None:
        self.update(_as_object({name: sent[name] for name in sent.keys() - self.keys()}))
        self["flavor"].update(sent["flavor"])
        self["image"].update(_as_object(sent.get("image") or {}))

    def get_scheduler_hint(self, name: str, default: Any = None) -> Any:
        hint = self["scheduler_hints"].get(name, default)
        return hint[0] if isinstance(hint, list) and len(hint) == 1 else hint


def _as_object(value: Any) -> Any:
    if isinstance(value, dict):
        return _Fields({name: _as_object(each) for name, each in value.items()})
    return list(map(_as_object, value)) if isinstance(value, list) else value


def _states(hosts: Hosts, siblings: Mapping[str, str]) -> list[SimpleNamespace]:
    """Builds a stand-in for Nova's `HostState` for each host."""
    columns = {
        name: getattr(hosts, name).astype(float if name.endswith("_ratio") else int).tolist()
        for name in NUMBER_FIELDS
    }
    placed = defaultdict[str, list[str]](list)
    for uuid, name in siblings.items():
        placed[name].append(uuid)
    states = []
    for index in in_time(range(len(hosts))):
        host = hosts.record(index)
        fields = plain(host) | {name: values[index] for name, values in columns.items()}
        instances = *hosts.cluster.use(hosts.row(index))["instances"], *placed[host.host]
        instances += tuple(hosts.cluster.located.get(host.host, ()))
        fields.update(
            nodename=host.nodename,
            service=host.service,
            aggregates=[
                _Fields(plain(each), availability_zone=each.metadata.get("availability_zone"))
                for each in hosts.cluster.aggregates(host)
            ],
            instances={uuid: _Fields(uuid=uuid) for uuid in instances},
            metrics=[_Fields(name=name, value=value) for name, value in host.metrics.items()],
            limits={},
        )
        states.append(SimpleNamespace(**fields))
    return states
