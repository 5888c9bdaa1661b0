"""OpenID Connect's flow with an authorization code.

Anyone may begin one, so nothing is remembered of it. Its `state` is a deadline, and a digest that ties that to the
method, the redirect and the client's nonce. The digest's key lasts as long as the leadership does.
"""

import base64
import hashlib
import hmac
import os
import time
from urllib.parse import quote_plus, urlencode, urlsplit

import msgspec

from steppe.model.errors import Forbidden, Invalid, Unavailable
from steppe.model.sign_in import AuthMethod
from steppe.server.sign_in.discovery import ProviderMetadata, discover
from steppe.server.sign_in.providers import LOOPBACK_HOSTS, Document, IdentityProviders

FLOW_SECONDS = 600
_LONGEST_NONCE = 256


class OidcFlow(msgspec.Struct, frozen=True):
    """What the client must say alike at its beginning and its end."""

    method: AuthMethod
    redirect_uri: str
    nonce: str


class OidcClient:
    def __init__(self, providers: IdentityProviders) -> None:
        self._providers, self._key = providers, os.urandom(32)

    async def begin(self, flow: OidcFlow) -> str:
        """The provider's page at which the person signs in."""
        config, provider = flow.method.config, await self._provider(flow)
        state = self._state(flow, str(int(time.time()) + FLOW_SECONDS))
        query = {
            "response_type": "code",
            "client_id": config.client_id,
            "redirect_uri": flow.redirect_uri,
            "scope": " ".join(dict.fromkeys(("openid", *config.scopes))),
            "state": state,
            "nonce": flow.nonce,
        }
        if verifier := self._verifier(flow, provider, state):
            challenge = _text(hashlib.sha256(verifier.encode()).digest())
            query |= {"code_challenge": challenge, "code_challenge_method": "S256"}
        return (
            provider.authorization_endpoint
            + ("&" if "?" in provider.authorization_endpoint else "?")
            + urlencode(query)
        )

    async def complete(self, flow: OidcFlow, state: str, code: str, issuer: str, client_secret: str) -> Document:
        """The person's claims. `issuer` is what the provider sent beside the code, if anything."""
        deadline = state.partition(".")[0]
        is_ours = state.isascii() and hmac.compare_digest(state, self._state(flow, deadline))
        if not is_ours or int(deadline) < time.time():
            raise Forbidden("This sign-in was not begun here, took too long, or outlasted the leader. Start it again.")
        config, provider = flow.method.config, await self._provider(flow)
        if issuer not in ("", provider.issuer):
            raise Forbidden("The answer is from another provider than the auth method's. Start the sign-in again.")
        headers, form = _credentials(provider, config.client_id, client_secret)
        form |= {"grant_type": "authorization_code", "code": code, "redirect_uri": flow.redirect_uri}
        if verifier := self._verifier(flow, provider, state):
            form["code_verifier"] = verifier
        tokens = await self._providers.ask(provider.token_endpoint, config.discovery_authorities, headers, form)
        from steppe.server.sign_in.jwts import verified_claims

        claims = await verified_claims(self._providers, flow.method, str(tokens.get("id_token")))
        _check_id_token(flow, claims)
        if config.skips_user_info or not provider.userinfo_endpoint:
            return claims
        bearer = {"Authorization": f"Bearer {tokens.get('access_token')}"}
        details = await self._providers.ask(provider.userinfo_endpoint, config.discovery_authorities, bearer)
        if details.get("sub") != claims["sub"]:
            raise Forbidden("The provider's user info is of another person than its ID token. Start the sign-in again.")
        return claims | details

    async def _provider(self, flow: OidcFlow) -> ProviderMetadata:
        if not 0 < len(flow.nonce) <= _LONGEST_NONCE:
            raise Invalid(f"ClientNonce must be a random text of at most {_LONGEST_NONCE} characters.")
        if _without_local_port(flow.redirect_uri) not in map(_without_local_port, flow.method.config.redirect_uris):
            raise Invalid(
                f'"{flow.redirect_uri[:200]}" is not among the auth method\'s AllowedRedirectURIs. Add it there.'
            )
        provider = await discover(self._providers, flow.method.config)
        if not (provider.authorization_endpoint and provider.token_endpoint):
            raise Unavailable(
                f"The provider at {provider.issuer} signs no people in. Use it with a method of type JWT."
            )
        return provider

    def _state(self, flow: OidcFlow, deadline: str) -> str:
        method = flow.method
        return f"{deadline}.{self._digest(method.name, method.create_index, flow.redirect_uri, flow.nonce, deadline)}"

    def _verifier(self, flow: OidcFlow, provider: ProviderMetadata, state: str) -> str:
        """For PKCE, which is used wherever it is known to work, and always by a client that has no secret."""
        is_needed = flow.method.config.uses_pkce or not flow.method.sealed
        return (
            self._digest("verifier", state) if is_needed or "S256" in provider.code_challenge_methods_supported else ""
        )

    def _digest(self, *parts: object) -> str:
        return _text(hmac.digest(self._key, ascii(parts).encode(), "sha256"))


def _credentials(provider: ProviderMetadata, client_id: str, secret: str) -> tuple[dict[str, str], dict[str, str]]:
    """The headers and the fields that tell the provider which client asks."""
    ways = provider.token_endpoint_auth_methods_supported
    if not secret:
        return {}, {"client_id": client_id}
    if "client_secret_post" in ways and "client_secret_basic" not in ways:
        return {}, {"client_id": client_id, "client_secret": secret}
    pair = f"{quote_plus(client_id)}:{quote_plus(secret)}"
    return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}, {}


def _check_id_token(flow: OidcFlow, claims: Document) -> None:
    config = flow.method.config
    audiences = [claims["aud"]] if isinstance(claims["aud"], str) else claims["aud"]
    if claims.get("nonce") != flow.nonce or not claims.get("sub"):
        raise Forbidden("The provider's ID token belongs to another sign-in, or names nobody. Start it again.")
    if claims.get("azp", config.client_id) != config.client_id or not any(
        each in audiences for each in config.audiences or audiences
    ):
        raise Forbidden("The provider's ID token is meant for another client. See the auth method's BoundAudiences.")


def _without_local_port(uri: str) -> object:
    """A command line listens on whichever port it has, as RFC 8252 allows."""
    try:
        url = urlsplit(uri)
        is_local = url.hostname in LOOPBACK_HOSTS and "@" not in url.netloc and url.port != 0 and uri.isprintable()
    except ValueError:
        return uri
    return url._replace(netloc=url.hostname or "") if is_local else uri


def _text(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
