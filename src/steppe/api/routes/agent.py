"""The agent's account of itself and of its fellow servers."""

import os
import platform
from importlib.metadata import version

from steppe.api.http.call import Call
from steppe.api.http.parameters import Body
from steppe.api.http.routing import Routes
from steppe.api.shapes.base import Json
from steppe.model.errors import Unavailable

routes = Routes()


class SchedulersRequest(Body, frozen=True):
    num_schedulers: int
    enabled_schedulers: list[str] | None = None


def _member(call: Call) -> Json:
    agent, region = call.identity, call.server.region
    tags = {"role": "nomad", "region": region, "dc": agent.datacenter, "build": version("steppe")}
    return {
        "Name": f"{agent.name}.{region}",
        "Addr": agent.host,
        "Port": agent.port,
        "Status": "alive",
        "Tags": tags | {"port": str(agent.port), "rpc_addr": agent.host, "id": agent.name},
    }


@routes.get("/v1/status/leader", "public")
async def leader(call: Call) -> str:
    """The leader's address."""
    call.index = call.state.index
    return call.identity.address


@routes.get("/v1/status/peers", "public")
async def peers(call: Call) -> list[str]:
    """The servers' addresses."""
    return [call.identity.address]


@routes.get("/v1/regions", "public")
async def regions(call: Call) -> list[str]:
    """The cluster's one region."""
    return [call.server.region]


@routes.get("/v1/agent/members", "node:read")
async def members(call: Call) -> Json:
    """List the servers."""
    agent = call.identity
    names = {"ServerName": agent.name, "ServerRegion": call.server.region, "ServerDC": agent.datacenter}
    return names | {"Members": [_member(call)]}


@routes.get("/v1/operator/raft/configuration", "management")
async def voters(call: Call) -> Json:
    """List the servers as Nomad lists its Raft peers."""
    agent = call.identity
    server = {"ID": agent.name, "Node": _member(call)["Name"], "Address": agent.address, "RaftProtocol": ""}
    return {"Servers": [server | {"Leader": True, "Voter": True}], "Index": call.state.index}


@routes.get("/v1/agent/health", "public")
async def health(call: Call) -> Json:
    """Whether the agent can do its work. The status is 503 if not."""
    try:
        sessions = call.server.term.sessions
    except Unavailable as trouble:
        call.status = 503
        return {"server": {"ok": False, "message": str(trouble)}}
    answer: Json = {"server": {"ok": True, "message": "ok"}}
    if call.history.feeders:  # never a reason for 503, since scheduling goes on without it
        answer["history"] = call.history.health(call.server.term.commits.durable)
    if node_id := call.identity.node_id:
        joined = node_id in sessions
        answer["client"] = {"ok": joined, "message": "ok" if joined else "The node has not joined."}
        call.status = 200 if joined else 503
    return answer


@routes.get("/v1/agent/self", "agent:read")
async def describe(call: Call) -> Json:
    """Read the agent's settings and figures."""
    agent, term = call.identity, call.term
    figures: dict[str, Json] = {
        "nomad": {"server": "true", "leader": "true", "leader_addr": agent.address, "known_regions": 1},
        "journal": {"applied_index": term.commits.applied, "durable_index": term.commits.durable},
        "runtime": {"version": platform.python_version(), "cpu_count": os.cpu_count(), "arch": platform.machine()},
    }
    if agent.node_id:
        figures["client"] = {"node_id": agent.node_id}
    return {
        "config": {
            "NodeName": agent.name,
            "Region": call.server.region,
            "Datacenter": agent.datacenter,
            "BindAddr": agent.host,
            "Ports": {"HTTP": agent.port},
            "DevMode": agent.dev,
            "Server": {"Enabled": True, "NumSchedulers": call.server.schedulers},
            "Client": {"Enabled": bool(agent.node_id)},
            "Version": {"Version": version("steppe"), "VersionPrerelease": "", "VersionMetadata": "", "Revision": ""},
        },
        "member": _member(call),
        "stats": {area: {name: str(value) for name, value in each.items()} for area, each in figures.items()},
    }


@routes.get("/v1/agent/schedulers", "agent:read")
async def schedulers(call: Call) -> Json:
    """List the schedulers. They are shares of one loop, so all have the same status."""
    busy = call.term.leader.scheduling.next_step_ns == 0
    status = "Paused" if call.state.settings.broker_paused else "Scheduling" if busy else "WaitingToDequeue"
    common = {"status": status, "workload_status": status, "enabled_schedulers": call.server.job_types}
    listed = [{"id": f"scheduler-{number + 1}", **common} for number in range(call.server.schedulers)]
    return {"server_id": call.identity.name, "schedulers": listed}


@routes.get("/v1/agent/schedulers/config", "agent:read")
async def read_schedulers(call: Call) -> Json:
    """Read how many schedulers there are, and which types of job they take."""
    server = call.server
    return {
        "server_id": call.identity.name,
        "num_schedulers": server.schedulers,
        "enabled_schedulers": server.job_types,
    }


@routes.put("/v1/agent/schedulers/config", "agent:write")
async def put_schedulers(call: Call, body: SchedulersRequest) -> Json:
    """Change them until the agent restarts."""
    kinds = call.server.job_types if body.enabled_schedulers is None else body.enabled_schedulers
    call.server.configure_schedulers(body.num_schedulers, kinds)
    return await read_schedulers(call)
