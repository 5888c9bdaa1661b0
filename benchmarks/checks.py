"""Checks on the outcome, so that a fast wrong answer fails.

Demands and capacities come from what the driver asked for, never from what the server reports.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.api import Allocation, BenchError, Node
from benchmarks.specs import DISK_PER_ALLOCATION_MB, DYNAMIC_PORTS, JobSpec, NodeSpec

SPREAD_TOLERANCE = 0.25  # a rack may be this far from an even share, or one allocation
MIN_PREFERRED_SHARE = 0.75  # about half of the eligible nodes match the affinity

Placement = tuple[Allocation, JobSpec, NodeSpec]


def require(condition: object, problem: str) -> None:
    if not condition:
        raise BenchError(f"wrong outcome: {problem}")


def check_nodes(listed: Sequence[Node], nodes: Mapping[str, NodeSpec]) -> None:
    ready = sorted(node.name for node in listed if node.status == "ready")
    require(ready == sorted(nodes), f"the {len(ready)} ready nodes are not the {len(nodes)} given")


def check_cluster(
    listed: Sequence[Node],
    running: Sequence[Allocation],
    nodes: Mapping[str, NodeSpec],
    jobs: Mapping[str, JobSpec],
    expected: int,
) -> None:
    """Check the allocations with desired status "run" against the nodes and the live jobs."""
    check_nodes(listed, nodes)
    require(len(running) == expected, f"{len(running)} allocations to run, not {expected}")
    require(len({each.id for each in running}) == expected, "an allocation's ID is repeated")

    node_names = {node.id: node.name for node in listed if node.name in nodes}
    by_node: dict[str, list[Placement]] = defaultdict(list)
    by_job: dict[str, list[Placement]] = defaultdict(list)
    for allocation in running:
        require(allocation.job_id in jobs, f"{allocation.name} belongs to no live job")
        require(allocation.node_id in node_names, f"{allocation.name} is on an unknown node")
        placement = (allocation, jobs[allocation.job_id], nodes[node_names[allocation.node_id]])
        by_node[node_names[allocation.node_id]].append(placement)
        by_job[allocation.job_id].append(placement)
    for name, placements in by_node.items():
        check_capacity(nodes[name], placements)
        check_ports(nodes[name], placements)
    for job_id, placements in by_job.items():
        check_job(jobs[job_id], placements)
        check_preferences(jobs[job_id], placements, nodes.values())


def check_capacity(node: NodeSpec, placements: Sequence[Placement]) -> None:
    for resource, used, capacity in [
        ("CPU", sum(job.cpu for _, job, _ in placements), node.cpu),
        ("memory", sum(job.memory_mb for _, job, _ in placements), node.memory_mb),
        ("disk", DISK_PER_ALLOCATION_MB * len(placements), node.disk_mb),
    ]:
        require(used <= capacity, f"{node.name} is over its {resource}: {used} of {capacity}")


def check_ports(node: NodeSpec, placements: Sequence[Placement]) -> None:
    taken: list[int] = []
    for allocation, job, _ in placements:
        resources = allocation.allocated_resources
        ports = (resources.shared.ports if resources else None) or []
        labels = sorted(port.label for port in ports)
        require(labels == sorted(job.ports), f"{allocation.name} has ports {labels}")
        taken += [port.value for port in ports]
    require(all(port in DYNAMIC_PORTS for port in taken), f"{node.name} has a port out of range")
    require(len(set(taken)) == len(taken), f"{node.name} has given out a port twice")


def check_job(job: JobSpec, placements: Sequence[Placement]) -> None:
    names = sorted(allocation.name for allocation, _, _ in placements)
    wanted = sorted(f"{job.id}.group[{index}]" for index in range(job.count))
    require(names == wanted, f"{job.id} does not have each of its {job.count} allocations once")
    for allocation, _, node in placements:
        for rule in job.constraints:
            require(rule.matches(node), f"{allocation.name} on {node.name} breaks {rule}")


def check_preferences(job: JobSpec, placements: Sequence[Placement], nodes: Iterable[NodeSpec]) -> None:
    if job.affinity:
        share = sum(job.affinity.matches(node) for _, _, node in placements) / len(placements)
        require(share >= MIN_PREFERRED_SHARE, f"only {share:.0%} of {job.id} is where it prefers")
    if job.spread:
        counts = Counter(node.lookup(job.spread) for _, _, node in placements)
        values = {node.lookup(job.spread) for node in nodes}
        even = len(placements) / len(values)
        for value in values:
            balanced = abs(counts[value] - even) <= max(1, SPREAD_TOLERANCE * even)
            require(balanced, f"{job.id} has {counts[value]} in {value}, not about {even:.0f}")
