"""Fake nodes for Nomad, speaking the MessagePack RPC that its own clients use."""

import asyncio
import uuid
from collections.abc import Sequence
from typing import Any

import msgpack

from benchmarks.api import HOST, Allocation, BenchError, run_copies
from benchmarks.specs import DYNAMIC_PORTS, NodeSpec

PLAIN_RPC = b"\x01"  # a connection's first byte selects its protocol
MAX_CONNECTIONS = 200


async def call_all(port: int, method: str, bodies: Sequence[dict[str, Any]]) -> None:
    """Make one call for each body. A connection serves one call at a time."""
    queue = enumerate(bodies)

    async def drain() -> None:
        reader, writer = await asyncio.open_connection(HOST, port)
        unpacker = msgpack.Unpacker(raw=True)

        async def receive() -> Any:
            while True:
                for message in unpacker:
                    return message
                if not (data := await reader.read(1 << 16)):
                    raise BenchError(f"{method}: the connection was closed")
                unpacker.feed(data)

        try:
            writer.write(PLAIN_RPC)
            for sequence, body in queue:
                header = {"ServiceMethod": method, "Seq": sequence}
                writer.write(msgpack.packb(header) + msgpack.packb(body | {"Region": "global"}))
                error = (await receive())[b"Error"]
                await receive()
                if error:
                    raise BenchError(f"{method}: {error.decode()}")
        finally:
            writer.close()

    await run_copies(drain, min(MAX_CONNECTIONS, len(bodies)))


def secret_of(node_id: str) -> str:
    return str(uuid.uuid5(uuid.UUID(node_id), "secret"))


def describe(spec: NodeSpec) -> dict[str, Any]:
    node_id = str(uuid.uuid5(uuid.NAMESPACE_DNS, spec.name))
    address = {"Family": "ipv4", "Alias": "default", "Address": HOST}
    return {
        "ID": node_id,
        "SecretID": secret_of(node_id),
        "Name": spec.name,
        "Status": "ready",
        "Datacenter": spec.datacenter,
        "NodeClass": spec.node_class,
        "Attributes": spec.attributes,
        "Meta": spec.meta,
        "Drivers": {"raw_exec": {"Detected": True, "Healthy": True}},
        "NodeResources": {
            # One big core is the cheapest shape for Nomad, which walks the cores for each fit.
            "Cpu": {"CpuShares": spec.cpu, "TotalCpuCores": 1},
            "Memory": {"MemoryMB": spec.memory_mb},
            "Disk": {"DiskMB": spec.disk_mb},
            "Networks": [{"Mode": "host", "Device": "lo", "IP": HOST, "CIDR": f"{HOST}/32"}],
            "NodeNetworks": [{"Mode": "host", "Device": "lo", "Addresses": [address]}],
            "MinDynamicPort": DYNAMIC_PORTS[0],
            "MaxDynamicPort": DYNAMIC_PORTS[-1],
        },
    }


async def register(port: int, nodes: Sequence[NodeSpec]) -> None:
    await call_all(port, "Node.Register", [{"Node": describe(node)} for node in nodes])


async def confirm_stopped(port: int, allocations: Sequence[Allocation]) -> None:
    """Have each allocation's node report it complete."""
    bodies = [
        {
            "AuthToken": secret_of(allocation.node_id),
            "Alloc": [{"ID": allocation.id, "NodeID": allocation.node_id, "ClientStatus": "complete"}],
        }
        for allocation in allocations
    ]
    await call_all(port, "Node.UpdateAlloc", bodies)
