"""Auth methods, and their binding rules."""

import uuid
from typing import Any, Literal, cast, get_args

from msgspec.structs import replace

from steppe.api.http.call import Call, Encoded
from steppe.api.http.listing import Listing
from steppe.api.http.parameters import Body, one_name
from steppe.api.http.routing import Routes
from steppe.api.http.rows import list_rows, read_row
from steppe.api.sign_in.binding import compile_selector
from steppe.control.operations import sign_in
from steppe.hcl.duration import parse_duration
from steppe.jobspec.values import MAX_DURATION_NS
from steppe.model.errors import Invalid
from steppe.model.sign_in import REDACTED, AuthConfig, AuthMethod, AuthType, BindingRule, BindType
from steppe.server.sign_in.providers import trust_in
from steppe.shapes.base import Json
from steppe.shapes.sign_in import auth_method_entry, auth_method_shape, binding_rule_shape
from steppe.state.tables import AUTH_METHODS, BINDING_RULES

routes = Routes()


class AuthConfigRequest(Body, frozen=True):
    tolerated = ("VerboseLogging",)  # a misspelt bound would otherwise let more people in

    JWTValidationPubKeys: tuple[str, ...] = ()
    JWKSURL: str = ""
    JWKSCACert: str = ""
    OIDCDiscoveryURL: str = ""
    DiscoveryCaPem: tuple[str, ...] = ()
    SigningAlgs: tuple[str, ...] = ()
    BoundAudiences: tuple[str, ...] = ()
    BoundIssuer: tuple[str, ...] = ()
    ClockSkewLeeway: str | int = 0
    ExpirationLeeway: str | int = 0
    NotBeforeLeeway: str | int = 0
    ClaimMappings: dict[str, str] = {}
    ListClaimMappings: dict[str, str] = {}
    OIDCClientID: str = ""
    OIDCClientSecret: str = ""
    OIDCClientAssertion: dict[str, Any] = {}  # Nomad's, and refused unless it is empty
    OIDCScopes: tuple[str, ...] = ()
    AllowedRedirectURIs: tuple[str, ...] = ()
    OIDCEnablePKCE: bool = False
    OIDCDisableUserInfo: bool = False


class AuthMethodRequest(Body, frozen=True):
    """In an update, what is empty stays as it is."""

    Name: str = ""
    Type: str = ""
    TokenLocality: Literal["", "local", "global"] = ""
    TokenNameFormat: str = ""
    MaxTokenTTL: str | int = 0
    Default: bool | None = None
    Config: AuthConfigRequest | None = None


class BindingRuleRequest(Body, frozen=True):
    """In an update, what is left out stays as it is."""

    AuthMethod: str = ""
    BindType: Literal["", "role", "policy", "management", "unix-user"] = ""
    BindName: str | None = None
    Selector: str | None = None
    Description: str | None = None


@routes.get("/v1/acl/auth-methods", "public")
async def list_methods(call: Call, prefix: str = "") -> list[Json]:
    """List the ways to sign in, without their settings."""
    call.require_acls()
    await call.watch_table(AUTH_METHODS.name)
    return [
        auth_method_entry(each) for name, each in sorted(call.state.auth_methods.items()) if name.startswith(prefix)
    ]


@routes.get("/v1/acl/auth-method/{name}", "management")
async def read_method(call: Call, name: str) -> object:
    """Read an auth method, without its client's secret."""
    call.require_acls()
    return await read_row(call, AUTH_METHODS, name)


@routes.put("/v1/acl/auth-method", "management")
async def create_method(call: Call, body: AuthMethodRequest) -> Json:
    """Create or change an auth method."""
    return await put_method(call, "", body)


@routes.put("/v1/acl/auth-method/{name}", "management")
async def put_method(call: Call, name: str, body: AuthMethodRequest) -> Json:
    """Create or change the auth method of this name."""
    call.require_acls()
    known = call.state.auth_methods.get(name := one_name(name, body.Name))
    if (kind := body.Type.upper() or (known and known.type)) not in get_args(AuthType):
        raise Invalid("An auth method's Type is JWT or OIDC.")
    base = known or AuthMethod(name, "JWT", 0, AuthConfig())
    method = replace(
        base,
        type=cast(AuthType, kind),
        token_ttl_ns=_duration_ns(body.MaxTokenTTL) or base.token_ttl_ns,
        token_name_format=body.TokenNameFormat or base.token_name_format,
        is_global=body.TokenLocality == "global" if body.TokenLocality else base.is_global,
        is_default=base.is_default if body.Default is None else body.Default,
    )
    if body.Config:
        method = _with_secret(call, replace(method, config=_config(body.Config)), body.Config.OIDCClientSecret)
    call.change(sign_in.put_method, method)
    return auth_method_shape(call.state.auth_methods[name])


@routes.delete("/v1/acl/auth-method/{name}", "management")
async def delete_method(call: Call, name: str) -> Json:
    """Delete an auth method and its binding rules, and revoke the tokens that it gave."""
    call.require_acls()
    call.change(sign_in.delete_method, name)
    return call.written()


@routes.get("/v1/acl/binding-rules", "management")
async def list_rules(call: Call, listing: Listing) -> Encoded:
    """List binding rules."""
    call.require_acls()
    return await list_rows(call, BINDING_RULES, listing)


@routes.get("/v1/acl/binding-rule/{rule_id}", "management")
async def read_rule(call: Call, rule_id: str) -> Json:
    """Read a binding rule."""
    call.require_acls()
    await call.watch_one(BINDING_RULES.name, call.state.binding_rules, rule_id)
    return binding_rule_shape(sign_in.find_rule(call.state, rule_id))


@routes.put("/v1/acl/binding-rule", "management")
async def create_rule(call: Call, body: BindingRuleRequest) -> Json:
    """Create a binding rule."""
    call.require_acls()
    if not body.BindType:
        raise Invalid(f"A binding rule needs a BindType: {', '.join(get_args(BindType))}.")
    return _put_rule(call, BindingRule(str(uuid.uuid4()), body.AuthMethod, body.BindType), body)


@routes.put("/v1/acl/binding-rule/{rule_id}", "management")
async def update_rule(call: Call, rule_id: str, body: BindingRuleRequest) -> Json:
    """Change a binding rule. Tokens that it has already given stay as they are."""
    call.require_acls()
    return _put_rule(call, sign_in.find_rule(call.state, rule_id), body)


@routes.delete("/v1/acl/binding-rule/{rule_id}", "management")
async def delete_rule(call: Call, rule_id: str) -> Json:
    """Delete a binding rule."""
    call.require_acls()
    call.change(sign_in.delete_rule, rule_id)
    return call.written()


def _put_rule(call: Call, base: BindingRule, body: BindingRuleRequest) -> Json:
    given = {"bind_name": body.BindName, "selector": body.Selector, "description": body.Description}
    rule = replace(base, method=body.AuthMethod or base.method, bind_type=body.BindType or base.bind_type)
    rule = replace(rule, **{name: text for name, text in given.items() if text is not None})
    compile_selector(rule.selector)
    call.change(sign_in.put_rule, rule)
    return binding_rule_shape(call.state.binding_rules[rule.id])


def _config(given: AuthConfigRequest) -> AuthConfig:
    from steppe.server.sign_in.jwts import read_public_key

    if any(given.OIDCClientAssertion.values()):
        raise Invalid(
            "Steppe does not support OIDCClientAssertion. Use OIDCClientSecret, or a public client with PKCE."
        )
    for pem in given.JWTValidationPubKeys:
        read_public_key(pem)
    for pem in filter(None, (given.JWKSCACert, *given.DiscoveryCaPem)):
        trust_in((pem,))
    return AuthConfig(
        public_keys=given.JWTValidationPubKeys,
        jwks_url=given.JWKSURL,
        discovery_url=given.OIDCDiscoveryURL,
        jwks_authority=given.JWKSCACert,
        discovery_authorities=tuple(filter(None, given.DiscoveryCaPem)),
        algorithms=given.SigningAlgs,
        audiences=given.BoundAudiences,
        issuers=given.BoundIssuer,
        clock_skew_ns=_duration_ns(given.ClockSkewLeeway),
        expiration_leeway_ns=_duration_ns(given.ExpirationLeeway),
        not_before_leeway_ns=_duration_ns(given.NotBeforeLeeway),
        claims=given.ClaimMappings,
        list_claims=given.ListClaimMappings,
        client_id=given.OIDCClientID,
        scopes=given.OIDCScopes,
        redirect_uris=given.AllowedRedirectURIs,
        uses_pkce=given.OIDCEnablePKCE,
        skips_user_info=given.OIDCDisableUserInfo,
    )


def _with_secret(call: Call, method: AuthMethod, secret: str) -> AuthMethod:
    if secret == REDACTED:
        if not method.sealed:
            raise Invalid(
                f'"{REDACTED}" only stands for a secret that the method has. Give the OIDCClientSecret itself.'
            )
        return method
    if not secret:
        return replace(method, key_id="", sealed=b"")
    sealed = call.server.keyring.seal(*method.secret.key, {"secret": secret})
    return replace(method, key_id=sealed.key_id, sealed=sealed.sealed)


def _duration_ns(given: str | int) -> int:
    duration_ns = parse_duration(given or "0s") if isinstance(given, str) else given
    if abs(duration_ns) > MAX_DURATION_NS:
        raise Invalid('A duration is at most a century. Write one such as "8h".')
    return duration_ns
