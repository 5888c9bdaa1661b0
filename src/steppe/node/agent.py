"""The node agent: it joins this machine's workload to the servers."""

from steppe.config.settings import AgentSettings
from steppe.link.dialer import Dialer, link_urls, open_session
from steppe.link.messages import LINK_VERSION, Hello, Orders, decode_from_server
from steppe.node.workload import Workload


class NodeAgent:
    def __init__(self, settings: AgentSettings) -> None:
        """Takes the data folder, and raises a `Refusal` if that or a setting is unusable."""
        assert settings.node is not None
        link_urls(settings.node.servers)
        self.workload = Workload(settings)
        identity = self.workload.store.identity
        self.node_id = identity.node_id
        hello = Hello(LINK_VERSION, self.node_id, identity.secret, self.workload.fingerprint)
        self._dialer: Dialer[Orders] = Dialer(settings.node.servers, hello, self.workload, decode_from_server.decode)
        self.workload.link = self._dialer

    async def run(self) -> None:
        """Until cancelled, which leaves tasks running. Raises a `Refusal` if the server rejects this node."""
        async with self.workload.running(), open_session() as session:
            await self._dialer.run(session)

    async def end_tasks(self) -> None:
        """End every task, with its kill signal and timeout but no shutdown delay. Nothing starts afterwards."""
        await self.workload.end_tasks()
