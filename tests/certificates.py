"""A throwaway authority, and certificates from it for loopback."""

import datetime
import ipaddress
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_LOOPBACK = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


class Issued(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    def __init__(self, folder, name="authority"):
        self._folder, self._name = Path(folder), name
        self._key = ec.generate_private_key(ec.SECP256R1())
        powers = (x509.BasicConstraints(True, 0), _SIGNS_CERTIFICATES)
        self.certificate = self._sign(name, _named(name), self._key, *powers).certificate

    def issue(self, name, common_name=None):
        """Good for a server and for a client. `name` is that of its files, and by default its common name."""
        subject = _named(name if common_name is None else common_name)
        return self._sign(name, subject, ec.generate_private_key(ec.SECP256R1()), _LOOPBACK)

    def _sign(self, name, subject, key, *extensions):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            _named(self._name), subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        issued, pem = Issued(self._folder / f"{name}.crt", self._folder / f"{name}.key"), serialization.Encoding.PEM
        issued.certificate.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        issued.key.touch(0o600)
        issued.key.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        return issued


def _named(name):
    common = [x509.NameAttribute(x509.NameOID.COMMON_NAME, name)] if name else []
    return x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "Tests"), *common])
