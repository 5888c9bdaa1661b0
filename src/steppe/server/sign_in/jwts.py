"""Whether a JWT is its provider's word, is meant for this cluster, and is in force.

Its libraries are slow to load and many clusters have no sign-in, so its callers import it at first use.
"""

import contextlib
import time
from typing import Any

import jwt
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from steppe.model.base import MINUTE, SECOND
from steppe.model.errors import Forbidden, Invalid
from steppe.model.sign_in import AuthConfig, AuthMethod
from steppe.server.sign_in.discovery import discover
from steppe.server.sign_in.providers import Document, IdentityProviders

_LONGEST_JWT = 64 << 10
_FAULTS: dict[type[jwt.PyJWTError], str] = {
    jwt.ExpiredSignatureError: "it has expired. Get a new one",
    jwt.InvalidAudienceError: "it is meant for another audience. See the auth method's BoundAudiences",
    jwt.InvalidIssuerError: "it is from another issuer. See the auth method's BoundIssuer",
}


def read_public_key(pem: str) -> Any:
    data = pem.strip().encode(errors="replace")
    try:
        is_certificate = b"BEGIN CERTIFICATE" in data
        return x509.load_pem_x509_certificate(data).public_key() if is_certificate else load_pem_public_key(data)
    except (ValueError, UnsupportedAlgorithm):
        raise Invalid("JWTValidationPubKeys takes public keys or certificates in PEM, and not files' names.") from None


async def verified_claims(providers: IdentityProviders, method: AuthMethod, token: str) -> Document:
    config, header = method.config, _header(token)
    if header.get("alg") not in (config.algorithms or ("RS256",)):
        raise _refusal("its algorithm is not among the auth method's SigningAlgs, which are RS256 unless set")
    issuers, url, authorities = config.issuers, config.jwks_url, tuple(filter(None, [config.jwks_authority]))
    if config.discovery_url:
        provider = await discover(providers, config)
        issuers, url, authorities = issuers or (provider.issuer,), provider.jwks_uri, config.discovery_authorities
    audiences = (config.client_id,) if method.type == "OIDC" else config.audiences
    for afresh in (False, True) if url else (False,):  # the provider may have a new key
        if url:
            keys = _published_keys(await providers.document(url, authorities, afresh=afresh), header.get("kid"))
        else:
            keys = list(map(read_public_key, config.public_keys))
        for key in keys:
            if (claims := _decode(token, key, header["alg"], config, issuers, audiences)) is not None:
                return claims
    raise _refusal("none of the auth method's keys has signed it")


def _header(token: str) -> Document:
    if len(token) <= _LONGEST_JWT and token.isascii():
        with contextlib.suppress(jwt.PyJWTError, RecursionError):
            return jwt.get_unverified_header(token)
    raise _refusal("it is not a JWT. Check how it was copied")


def _published_keys(document: Document, key_id: str | None) -> list[Any]:
    keys, listed = [], document.get("keys")
    for each in listed if isinstance(listed, list) else ():
        is_for_signing = isinstance(each, dict) and each.get("use", "sig") == "sig"
        if is_for_signing and (key_id is None or each.get("kid", key_id) == key_id):
            with contextlib.suppress(jwt.PyJWTError, ValueError, TypeError, LookupError):  # of a kind that we lack
                keys.append(jwt.PyJWK(each).key)
    return keys


def _decode(
    token: str, key: Any, algorithm: str, config: AuthConfig, issuers: tuple[str, ...], audiences: tuple[str, ...]
) -> Document | None:
    """None if this key has not signed it."""
    skew_ns = max(0, config.clock_skew_ns or MINUTE)
    unchecked = dict.fromkeys(("verify_nbf", "verify_iat", "verify_sub", "verify_jti"), False)
    options: Any = {"require": ["exp"], "verify_aud": bool(audiences), **unchecked}
    leeway = (skew_ns + max(0, config.expiration_leeway_ns)) / SECOND
    try:
        claims: Document = jwt.decode(
            token, key, [algorithm], options, audience=audiences or None, issuer=issuers or None, leeway=leeway
        )
    except (
        jwt.InvalidSignatureError,
        jwt.InvalidKeyError,
        TypeError,
        ValueError,
    ):  # the last three: another kind of key
        return None
    except jwt.MissingRequiredClaimError as error:
        raise _refusal(f'it lacks the claim "{error.claim}"') from None
    except (jwt.PyJWTError, OverflowError) as error:
        raise _refusal(next((text for kind, text in _FAULTS.items() if isinstance(error, kind)), str(error))) from None
    starts = claims.get("nbf", claims.get("iat", 0))  # it has a leeway of its own, which the library lacks
    if (
        not isinstance(starts, int | float)
        or starts > time.time() + (skew_ns + max(0, config.not_before_leeway_ns)) / SECOND
    ):
        raise _refusal("it is not valid yet. Compare the clocks of the provider and the server")
    return claims


def _refusal(cause: str) -> Forbidden:
    return Forbidden(f"The JWT is refused: {cause.rstrip('.')}.")
