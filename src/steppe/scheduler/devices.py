"""Matching device requests with a node's devices, and handing out single ones."""

from collections.abc import Container, Iterable, Sequence

from steppe.jobspec.operators import device_holds
from steppe.model.allocation import DeviceGrant
from steppe.model.node import DeviceGroup
from steppe.model.placement import Constraint
from steppe.model.task import DeviceRequest
from steppe.state.room import DeviceKey

IDS = "${device.ids}"


def candidates(request: DeviceRequest, groups: Iterable[DeviceGroup]) -> list[DeviceGroup]:
    """The groups that could ever serve the request, the most preferred first."""
    matching = [
        group
        for group in groups
        if request.name in (group.type, f"{group.vendor}/{group.type}", f"{group.vendor}/{group.type}/{group.model}")
        and all(_holds(rule, group) for rule in request.constraints)
        and len(_allowed_ids(request, group)) >= request.count
    ]
    return sorted(matching, key=lambda group: -affinity(request, group))


def affinity(request: DeviceRequest, group: DeviceGroup) -> int:
    return sum(each.weight for each in request.affinities if _holds(each.rule, group))


def assign(
    requests: Iterable[tuple[str, DeviceRequest]], groups: Sequence[DeviceGroup], taken: Container[DeviceKey]
) -> tuple[DeviceGrant, ...] | None:
    """Free, healthy devices for each task's request, or None if too few. A request is served from one group."""
    options = [(task, request, candidates(request, groups)) for task, request in requests]
    granted: set[DeviceKey] = set()
    grants = []
    # The choosiest go first, so that a request for any GPU does not take the only one that another can use.
    for task, request, matching in sorted(options, key=lambda option: len(option[2])):
        for group in matching:
            free = [key for key in _free(request, group, taken) if key not in granted][: request.count]
            if len(free) == request.count:
                granted.update(free)
                grants.append(DeviceGrant(task, group.vendor, group.type, group.model, tuple(key[3] for key in free)))
                break
        else:
            return None
    return tuple(grants)


def times_assignable(
    requests: Sequence[DeviceRequest], groups: Sequence[DeviceGroup], taken: Iterable[DeviceKey]
) -> int:
    used, times = set(taken), 0
    if len(requests) == 1:
        (request,) = requests
        return sum(len(_free(request, group, used)) // request.count for group in candidates(request, groups))
    while grants := assign((("", request) for request in requests), groups, used):
        keys = [(grant.vendor, grant.type, grant.model, each) for grant in grants for each in grant.ids]
        assert keys, "a request is for at least one device"
        used.update(keys)
        times += 1
    return times


def _free(request: DeviceRequest, group: DeviceGroup, taken: Container[DeviceKey]) -> list[DeviceKey]:
    healthy = [each for each in _allowed_ids(request, group) if each not in group.unhealthy]
    return [key for each in healthy if (key := (group.vendor, group.type, group.model, each)) not in taken]


def _allowed_ids(request: DeviceRequest, group: DeviceGroup) -> Sequence[str]:
    ids: Sequence[str] = group.ids
    for rule in request.constraints:
        if rule.attribute == IDS and rule.operator.startswith("set_contains"):
            named = {each.strip() for each in rule.value.split(",")}
            ids = [each for each in ids if each in named]
    return ids


def _holds(rule: Constraint, group: DeviceGroup) -> bool:
    return device_holds(rule.operator, _resolve(rule.attribute, group), _resolve(rule.value, group))


def _resolve(text: str, group: DeviceGroup) -> str | None:
    if not text.startswith("${"):
        return text
    if text.startswith("${device.attr."):
        return group.attributes.get(text.removeprefix("${device.attr.").removesuffix("}"))
    return {
        "${device.vendor}": group.vendor,
        "${device.type}": group.type,
        "${device.model}": group.model,
        IDS: ",".join(group.ids),
    }.get(text)
