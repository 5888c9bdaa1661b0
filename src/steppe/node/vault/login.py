"""A task's Vault token: got with its identity, renewed while it runs, and replaced when it cannot be."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Mapping

from msgspec.structs import replace

from steppe.model.errors import Invalid, Refusal, Unavailable
from steppe.model.identity import VAULT_NAME, VaultAccess
from steppe.node.credentials.held import HeldToken, Validity
from steppe.node.credentials.holder import PATIENCE_SECONDS, CredentialHolder
from steppe.node.credentials.identities import TaskIdentities
from steppe.node.vault.client import Json, TokenRejected, VaultClient

_SUBJECT = "Vault token"
_NO_KEYS = ("fetching keys", "error configuring token validator")  # in a refusal that only the servers' absence caused


class VaultLogin:
    def __init__(
        self, holder: CredentialHolder, identities: TaskIdentities, client: VaultClient, access: VaultAccess
    ) -> None:
        self.client = client
        self._holder, self._held, self._identities, self._access = holder, holder.held, identities, access
        self._turn = asyncio.Lock()
        self._is_inherited = self._held.token is not None  # from an earlier agent, and for all we know revoked since

    async def fetch(self) -> None:
        """Only the first start waits for Vault. Raises its `Refusal`."""
        if token := self._held.token:
            if token.validity.has_expired:
                with contextlib.suppress(Unavailable, TimeoutError):
                    async with asyncio.timeout(PATIENCE_SECONDS):
                        await self._replace(token)
            return
        for failures in itertools.count():
            try:
                await self._replace(None)
                return
            except Unavailable as trouble:
                self._holder.complain(_SUBJECT, f"The task waits for its Vault token. {trouble}")
            await self._holder.back_off(failures)

    async def request(self, path: str, body: Json | None = None, query: Mapping[str, str] = {}) -> Json:
        """As the task, which is logged in again if its token is no good."""
        if (token := self._held.token) is None or token.validity.has_expired:
            token = await self._replaced(token)
        try:
            return await self._request(token, path, body, query)
        except TokenRejected:
            return await self._request(await self._replaced(token), path, body, query)

    def keep(self) -> None:
        self._holder.renewal(_SUBJECT, self._maintain)

    def revoke(self) -> None:
        """That ends the leases of its secrets too."""
        for each in filter(None, (*self._held.replaced_tokens, self._held.token)):
            self.client.revoke(each.token, self._holder.vault_namespace)
        self._held.token, self._held.replaced_tokens = None, []

    async def _maintain(self) -> None:
        failures = 0
        while (token := self._held.token) is None or token.is_maintained:
            if token and not failures and not (self._is_inherited and token.validity.renewable):
                await asyncio.sleep(token.validity.seconds_until_due)
            try:
                if self._held.token is token and not (token and await self._renew(token)):
                    await self._replace(token)
                self._holder.complain(_SUBJECT, "")
                failures, self._is_inherited = 0, False
            except Refusal as trouble:
                self._holder.complain(_SUBJECT, f"Its Vault token cannot be renewed, and the task runs on. {trouble}")
                await self._holder.back_off(failures := failures + 1, token.validity.full_seconds / 8 if token else 30)

    async def _renew(self, token: HeldToken) -> bool:
        """False if it takes a new token. Raises `Unavailable`."""
        if not token.validity.renewable:
            return False
        since, body = time.time(), {"increment": round(token.validity.full_seconds)}
        try:
            granted = (await self._request(token, "auth/token/renew-self", body)).get("auth") or {}
        except Unavailable:
            raise
        except Refusal:
            return False
        if self._held.token is token:
            self._held.token = replace(token, validity=token.validity.renewed(since, granted.get("lease_duration", 0)))
            self._holder.publish()
        return True

    async def _replaced(self, stale: HeldToken | None) -> HeldToken:
        await self._replace(stale)
        assert self._held.token is not None
        return self._held.token

    async def _replace(self, stale: HeldToken | None) -> None:
        """The old token is left to expire, since the task may go on using it until then."""
        async with self._turn:
            held, access = self._held, self._access
            if held.token and (stale is None or held.token.token != stale.token):
                return
            held.token = await self._log_in()
            held.replaced_tokens = [
                each for each in (*held.replaced_tokens, stale) if each and not each.validity.has_expired
            ]
            self._holder.complain(_SUBJECT, "")
            for key in [key for key, secret in held.secrets.items() if secret.lease_id or secret.token]:
                del held.secrets[key]  # it ends with the token that took it out
                self._holder.cancel_renewal(key)
            mode = access.change_mode if held.token.is_maintained else ""
            self._holder.publish(mode, access.change_signal, "Vault: a new token was acquired")
        if self._holder.cancel_renewal(_SUBJECT):  # it waits for the old token's time
            self.keep()

    async def _log_in(self) -> HeldToken:
        settings = self.client.settings
        body = {
            "jwt": await self._identities.valid_token(VAULT_NAME),
            "role": self._access.role or settings.default_role,
        }
        path, since = f"auth/{settings.login_path}/login", time.time()
        try:
            answer = await self.client.request(path, body, token="", namespace=self._holder.vault_namespace)
        except Invalid as refusal:
            if any(words in str(refusal) for words in _NO_KEYS):
                raise Unavailable(f"Vault cannot get the servers' keys from its `jwks_url`. {refusal}") from None
            raise
        granted = answer.get("auth") or {}
        if not granted.get("client_token"):
            raise Invalid(f'Vault gave no token for "{path}". Check the node\'s `jwt_auth_backend_path`.')
        seconds, is_renewable = granted.get("lease_duration", 0), bool(granted.get("renewable"))
        is_maintained = is_renewable and seconds > 0 and not self._access.allow_token_expiration
        return HeldToken(granted["client_token"], Validity(since, seconds, is_renewable, seconds), is_maintained)

    async def _request(self, token: HeldToken, path: str, body: Json | None, query: Mapping[str, str] = {}) -> Json:
        namespace = self._holder.vault_namespace
        return await self.client.request(path, body, token=token.token, namespace=namespace, query=query)
