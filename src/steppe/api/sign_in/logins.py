"""The ways to come by a token. Each returns the token's secret, which for a new one is stored nowhere."""

import time
import uuid

from steppe.api.http.call import Call
from steppe.api.sign_in.binding import bind
from steppe.control.draft import Draft
from steppe.control.operations import access
from steppe.model.access import Token, digest_of
from steppe.model.errors import Conflict, Forbidden, Invalid
from steppe.model.sign_in import AuthMethod, AuthType
from steppe.server.sign_in.oidc import OidcFlow
from steppe.shapes.base import Json
from steppe.state.rights import find_token
from steppe.state.tables import AUTH_METHODS


def find_method(call: Call, name: str, type: AuthType) -> AuthMethod:
    """With no name: the default method of that type, or the only one."""
    call.require_acls()
    if name:
        method = call.state.find(AUTH_METHODS, name)
        if method.type != type:
            raise Invalid(f'The auth method "{name}" is of type {method.type}, and this needs one of type {type}.')
        return method
    of_type = [each for each in call.state.auth_methods.values() if each.type == type]
    if len(found := [each for each in of_type if each.is_default] or of_type) != 1:
        raise Invalid(f"There is no default auth method of type {type}. Name one of `steppe acl auth-method list`.")
    return found[0]


async def with_jwt(call: Call, method: AuthMethod, token: str) -> str:
    from steppe.server.sign_in.jwts import verified_claims

    return _issue(call, method, await verified_claims(call.leader.identity_providers, method, token.strip()))


async def with_oidc(call: Call, flow: OidcFlow, state: str, code: str, issuer: str) -> str:
    secret = call.server.keyring.open(flow.method.secret)["secret"] if flow.method.sealed else ""
    return _issue(call, flow.method, await call.leader.oidc.complete(flow, state, code, issuer, secret))


def with_one_time_token(call: Call, one_time: str) -> str:
    call.require_acls()
    secret = call.leader.one_time_tokens.redeem(one_time, now_ns := time.time_ns())
    if not secret or (token := find_token(call.state, secret)) is None or token.has_expired(now_ns):
        raise Forbidden("The one-time token is unknown, used or too old. Get another with `steppe ui -authenticate`.")
    return secret


def _issue(call: Call, method: AuthMethod, claims: Json) -> str:
    secret = str(uuid.uuid4())

    def put(draft: Draft) -> None:
        if draft.state.auth_methods.get(method.name) is not method:
            raise Conflict(f'The auth method "{method.name}" changed while its provider was asked. Sign in again.')
        blank = Token(
            str(uuid.uuid4()),
            digest_of(secret),
            create_time_ns=draft.now_ns,
            expires_ns=draft.now_ns + method.token_ttl_ns,
        )
        access.put_token(draft, bind(draft.state, method, claims, blank))

    call.change(put)
    return secret
