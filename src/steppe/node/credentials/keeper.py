"""All the credentials of one task. A first start waits for them; nothing that is away stops or holds it after that."""

import asyncio
import contextlib
import itertools
import re
from collections.abc import Callable

import msgspec

from steppe.link.lookups import VariableList, WatchVariables
from steppe.model.errors import Invalid, NotFound, Refusal, Unavailable, did_you_mean
from steppe.model.group import Group
from steppe.model.identity import VAULT_NAME, SecretRequest
from steppe.model.task import Task
from steppe.node.allocation.context import NodeContext, Runner
from steppe.node.allocation.environment import TaskEnv
from steppe.node.credentials.holder import PATIENCE_SECONDS, CredentialHolder
from steppe.node.credentials.identities import TaskIdentities
from steppe.node.vault.login import VaultLogin
from steppe.node.vault.secrets import VaultSecrets

_SECRET_REFERENCE = re.compile(r"(?<!\$)\$\{\s*secret\.([\w-]+)\.([\w.-]+)\s*\}")


def has_credentials(group: Group, task: Task) -> bool:
    return bool(task.vault or task.secrets or _identity_names(group, task))


class TaskCredentials:
    def __init__(self, context: NodeContext, owner: Runner, task: Task, changed: Callable[[], None]) -> None:
        """It reads what an earlier agent held for the task, so the task's folder must be there."""
        self._context, self._owner, self._task = context, owner, task
        self._holder = holder = CredentialHolder(context, owner, task, changed)
        self._identities, self.environment = TaskIdentities(holder), holder.environment
        self._login: VaultLogin | None = None
        self.secrets: VaultSecrets | None = None
        if task.vault and context.vault:
            self._login = VaultLogin(holder, self._identities, context.vault, task.vault)
            self.secrets = VaultSecrets(holder, self._login)

    def secret_items(self) -> dict[str, str]:
        """By the names that the task has for them."""
        blocks = self._holder.held.items
        return {f"secret.{name}.{key}": value for name, items in blocks.items() for key, value in items.items()}

    async def fetch(self, scope: Callable[[], TaskEnv]) -> None:
        """Get all that the task starts with. Raises a `Refusal` or `OSError`."""
        if self._task.vault and not self._login and not self._holder.held.token:
            raise Invalid("This node no longer knows a Vault. Add a `vault` block to its configuration.")
        for name in _identity_names(self._owner.allocation.group, self._task):
            await self._identities.fetch(name)
        if self._login:
            await self._login.fetch()
        self.keep()
        for request in self._task.secrets:
            await self._fetch_items(request, scope().fill(request.path))
        self._holder.write(afresh=True)
        self._require_named_items()

    def keep(self) -> None:
        """Renew whatever would expire, until `stop`."""
        for name in _identity_names(self._owner.allocation.group, self._task):
            self._identities.keep(name)
        if self._login and self.secrets:
            self._login.keep()
            self.secrets.keep()

    def stop(self) -> None:
        self._holder.cancel_renewals()

    def revoke(self) -> None:
        """This waits for the allocation's end, since a prestart task may have fetched secrets for the others."""
        self.stop()
        if self._login:
            self._login.revoke()

    async def _fetch_items(self, request: SecretRequest, path: str) -> None:
        holder, blocks, subject = self._holder, self._holder.held.items, f'The secret "{request.name}"'
        if request.name in blocks:
            with contextlib.suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    blocks[request.name] = await self._read_items(request, path)
            return
        for failures in itertools.count():
            try:
                blocks[request.name] = await self._read_items(request, path)
                return
            except (Unavailable, NotFound) as trouble:
                holder.complain(subject, f"{subject} cannot be read yet. {trouble}")
            except Refusal as refusal:
                raise Invalid(f"{subject} cannot be read. {refusal}") from None
            await holder.back_off(failures)

    async def _read_items(self, request: SecretRequest, path: str) -> dict[str, str]:
        if request.provider == "vault":
            if self.secrets is None:
                raise Unavailable("This node no longer knows a Vault.")
            return await self.secrets.read_items(path, is_versioned=request.config.get("engine") == "kv_v2")
        lookup = WatchVariables(self._holder.allocation_id, self._task.name, path.strip("/"))
        async with self._context.link.look_up(lookup) as stream:
            answer = await stream.receive(VariableList)
        if not (answer and answer.found):
            raise NotFound(f"Set it with `steppe var put {path} ...`.")
        return answer.found[0].items

    def _require_named_items(self) -> None:
        """Other unknown names stay as they are written, which here would pass for a password."""
        task, blocks = self._task, self._holder.held.items
        texts = msgspec.json.encode([task.env, task.config, task.artifacts]).decode() if blocks else ""
        for name, key in _SECRET_REFERENCE.findall(texts):
            if name not in blocks:
                raise Invalid(f'The task has no `secret` block "{name}".{did_you_mean(name, blocks)}')
            if key not in blocks[name]:
                raise Invalid(f'The secret "{name}" has no item "{key}".{did_you_mean(key, blocks[name])}')


def _identity_names(group: Group, task: Task) -> list[str]:
    """An identity that reaches neither the task nor Vault is never signed."""
    names = [identity.name for identity, _ in group.identities_of(task) if identity.is_exposed]
    return [*names, VAULT_NAME] if task.vault and VAULT_NAME not in names else names
