"""Constraints and affinities as masks and weights over the rows."""

from collections.abc import Iterable, Sequence

import numpy as np

from steppe.jobspec.operators import holds
from steppe.model.node import Node, is_reference, reader_of
from steppe.model.placement import Affinity, Constraint
from steppe.model.task import DeviceRequest
from steppe.scheduler import devices
from steppe.scheduler.nodedb.columns import CodedColumn, Floats, Mask
from steppe.scheduler.nodedb.table import NodeTable
from steppe.scheduler.scheduling_key import VolumeNeed


def attribute_column(table: NodeTable, text: str) -> CodedColumn[str | None]:
    return table.by_description(text, reader_of(text))


def constraint_mask(table: NodeTable, rule: Constraint) -> Mask:
    if not is_reference(rule.value):
        return attribute_column(table, rule.attribute).judge(rule, lambda left: holds(rule.operator, left, rule.value))
    left, right = reader_of(rule.attribute), reader_of(rule.value)
    pairs = table.by_description((rule.attribute, rule.value), lambda node: (left(node), right(node)))
    return pairs.judge(rule, lambda pair: holds(rule.operator, *pair))


def driver_mask(table: NodeTable, name: str) -> Mask:
    def healthy(node: Node) -> bool:
        driver = node.fingerprint.drivers.get(name)
        return driver is not None and driver.healthy

    return table.by_description(("driver", name), healthy).judge(None, bool)


def volume_masks(table: NodeTable, need: VolumeNeed) -> tuple[Mask, Mask]:
    """The nodes that have the volume, and those where its access modes are no obstacle."""
    source, writable = need.source, need.writable

    def offered(node: Node) -> bool:
        volume = node.fingerprint.host_volumes.get(source)
        return volume is not None and not (writable and volume.read_only)

    present = table.by_description(("volume", source, writable), offered).judge(None, bool)
    in_mode, dynamic = np.ones_like(present), table.state.volume_index.named(source)
    for volume in filter(None, [dynamic.get(need.node_id)]) if need.node_id else dynamic.values():
        if volume.namespace == need.namespace and (row := table.row_of.get(volume.node_id)) is not None:
            present[row], in_mode[row] = volume.status == "ready", need.mode in volume.access_modes
    return present, in_mode


def nodes_mask(table: NodeTable, node_ids: Iterable[str]) -> Mask:
    mask = np.zeros_like(table.accepting)
    mask[[table.row_of[each] for each in node_ids if each in table.row_of]] = True
    return mask


def network_mask(table: NodeTable, name: str) -> Mask:
    return table.by_description(("network", name), lambda node: name in node.fingerprint.host_networks).judge(
        None, bool
    )


def device_mask(table: NodeTable, request: DeviceRequest) -> Mask:
    return _device_affinity(table, request).judge(None, lambda weight: weight is not None)


def affinity_weights(table: NodeTable, affinities: Sequence[Affinity], requests: Sequence[DeviceRequest]) -> Floats:
    weights = np.zeros(len(table.accepting))
    for affinity in affinities:
        weights += affinity.weight * constraint_mask(table, affinity.rule)
    for request in requests:
        column = _device_affinity(table, request)
        codes = column.codes()
        weights += np.array([weight or 0 for weight in column.values])[codes]
    return weights


def _device_affinity(table: NodeTable, request: DeviceRequest) -> CodedColumn[int | None]:
    """The weight of each node's best devices for the request; None where it has none."""

    def best(node: Node) -> int | None:
        matching = devices.candidates(request, node.fingerprint.devices)
        return devices.affinity(request, matching[0]) if matching else None

    return table.by_description(request, best)
