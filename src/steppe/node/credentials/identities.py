"""A task's identities: signed before each start, and again halfway through their time."""

import asyncio
import contextlib
import itertools
import time

from steppe.link.lookups import SignedIdentity, SignIdentity
from steppe.model.base import SECOND
from steppe.model.errors import Conflict, Refusal, Unavailable
from steppe.node.credentials.held import HeldIdentity, Validity
from steppe.node.credentials.holder import PATIENCE_SECONDS, CredentialHolder

_LONGEST_RETRY_SECONDS = 5.0


class TaskIdentities:
    def __init__(self, holder: CredentialHolder) -> None:
        self._holder, self._held, self._link = holder, holder.held.identities, holder.context.link

    async def fetch(self, name: str) -> None:
        """Only the first start waits for the servers. Raises their `Refusal`."""
        if name not in self._held:
            await self._sign(name)
        elif self._link.connected:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await self._sign(name)

    async def valid_token(self, name: str) -> str:
        if name not in self._held or self._held[name].validity.has_expired:
            await self._sign(name)
        return self._held[name].token

    def keep(self, name: str) -> None:
        self._holder.renewal(name, lambda: self._renew(name))

    async def _renew(self, name: str) -> None:
        while (held := self._held.get(name)) is None or held.validity.seconds:
            await asyncio.sleep(held.validity.seconds_until_due if held else 0)
            try:
                if self._held.get(name) is held:
                    await self._sign(name)
            except Refusal as refusal:  # its allocation is over, or its service has gone
                return self._holder.complain(name, f'The identity "{name}" is no longer renewed. {refusal}')
        return None

    async def _sign(self, name: str) -> None:
        holder = self._holder
        for failures in itertools.count():
            try:
                async with self._link.look_up(SignIdentity(holder.allocation_id, holder.task.name, name)) as stream:
                    if signed := await stream.receive(SignedIdentity):
                        return self._accept(signed)
            except (Unavailable, Conflict) as trouble:
                if failures:  # a first one is most likely a change of leader
                    holder.complain(name, f'The identity "{name}" cannot be signed yet. {trouble}')
            await holder.back_off(failures, _LONGEST_RETRY_SECONDS)
        return None

    def _accept(self, signed: SignedIdentity) -> None:
        identity = signed.identity
        validity = Validity(time.time(), identity.ttl_ns / SECOND, renewable=True)
        self._held[identity.name] = HeldIdentity(signed.token, identity, validity)
        self._holder.complain(identity.name, "")
        mode = identity.change_mode if identity.is_exposed else ""
        self._holder.publish(mode, identity.change_signal, f'Identity "{identity.name}" was renewed')
