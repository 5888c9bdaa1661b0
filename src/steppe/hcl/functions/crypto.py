"""Hashes, UUIDs and RSA. Their libraries are imported when first used, to keep the command line quick to start."""

import re

from steppe.hcl.budget import Budget
from steppe.hcl.convert import to_string, to_whole
from steppe.hcl.functions.encoding import decode_base64
from steppe.hcl.functions.signature import Function
from steppe.hcl.source import quote
from steppe.model.errors import Invalid

_PEM = re.compile(r"-----BEGIN RSA PRIVATE KEY-----([A-Za-z0-9+/=\s]{1,8000})-----END")
_MAX_KEY_BITS = 8192
_BCRYPT_MAX_BYTES = 72


def _digest(algorithm: str) -> Function:
    def run(text: str) -> str:
        import hashlib

        return hashlib.new(algorithm, text.encode(), usedforsecurity=False).hexdigest()

    return Function(run, (to_string,))


def _bcrypt(budget: Budget, text: str, *costs: int) -> str:
    import bcrypt

    if len(costs) > 1:
        raise Invalid("It takes one or two arguments.")
    cost = costs[0] if costs and costs[0] >= 4 else 10
    if len(text.encode()) > _BCRYPT_MAX_BYTES:
        raise Invalid(f"The password is longer than {_BCRYPT_MAX_BYTES} bytes.")
    if cost > 15:
        raise Invalid("A cost above 15 takes too long. Compute the hash beforehand and pass it as a variable.")
    budget.spend(40 * 2**cost)
    return bcrypt.hashpw(text.encode(), bcrypt.gensalt(cost, prefix=b"2a")).decode()


def _uuidv4() -> str:
    import uuid

    return str(uuid.uuid4())


def _uuidv5(namespace: str, name: str) -> str:
    import uuid

    known = {"dns": uuid.NAMESPACE_DNS, "url": uuid.NAMESPACE_URL, "oid": uuid.NAMESPACE_OID}
    try:
        base = (known | {"x500": uuid.NAMESPACE_X500}).get(namespace) or uuid.UUID(namespace)
    except ValueError:
        raise Invalid(f"The namespace must be dns, url, oid, x500 or a UUID, not {quote(namespace)}.") from None
    return str(uuid.uuid5(base, name))


def _rsadecrypt(budget: Budget, ciphertext: str, key: str) -> str:
    """PKCS #1 v1.5. The key is in the caller's own file, so there is no secret here to keep from a timing attack."""
    modulus, exponent = _private_key(key)
    size = (modulus.bit_length() + 7) // 8
    budget.spend(size**3 // 1000)
    number = int.from_bytes(decode_base64(ciphertext))
    block = pow(number, exponent, modulus).to_bytes(size) if number < modulus else b""
    padding, found, message = block[2:].partition(b"\0")
    if not (block.startswith(b"\0\2") and found and len(padding) >= 8):
        raise Invalid("The text was not encrypted for this key.")
    return message.decode(errors="replace")


def _private_key(key: str) -> tuple[int, int]:
    """The modulus and the private exponent: the second and the fourth number in the key's DER sequence."""
    pem = _PEM.search(key)
    rest = _der_item(decode_base64("".join(pem[1].split())) if pem else b"")[0]
    numbers = []
    for _ in range(4):
        content, rest = _der_item(rest)
        numbers.append(int.from_bytes(content))
    _, modulus, _, exponent = numbers
    if not 0 < exponent < modulus < 2**_MAX_KEY_BITS:
        raise Invalid('The key must be an unencrypted PEM block that starts with "BEGIN RSA PRIVATE KEY".')
    return modulus, exponent


def _der_item(data: bytes) -> tuple[bytes, bytes]:
    """The content of the first item, and what follows it."""
    length, start = int.from_bytes(data[1:2]), 2
    if length & 0x80:
        start += length & 0x7F
        length = int.from_bytes(data[2:start])
    return data[start : start + length], data[start + length :]


FUNCTIONS = {
    **{algorithm: _digest(algorithm) for algorithm in ("md5", "sha1", "sha256", "sha512")},
    "bcrypt": Function(_bcrypt, (to_string,), to_whole, metered=True),
    "rsadecrypt": Function(_rsadecrypt, (to_string, to_string), metered=True),
    "uuidv4": Function(_uuidv4),
    "uuidv5": Function(_uuidv5, (to_string, to_string)),
}
