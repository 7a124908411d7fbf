"""Certificates and logins for both roles. They come from the environment, so no command line holds a secret.

PUMPTWIN_OPCUA_CERTIFICATE, PUMPTWIN_OPCUA_KEY   ours; with them every connection is signed and encrypted
PUMPTWIN_OPCUA_KEY_PASSWORD                      if the key is encrypted
PUMPTWIN_OPCUA_TRUSTED                           the other side's certificate, or a folder of them
PUMPTWIN_OPCUA_USER, PUMPTWIN_OPCUA_PASSWORD     the login that a client gives and a server demands
"""

import hmac
import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from gateway.links.addresses import Address
from plc_programs.tags import NAMESPACE
from twin.errors import InputError

PREFIX = "PUMPTWIN_OPCUA_"
_CERTIFICATE_SUFFIXES = (".der", ".pem", ".crt", ".cer")


@dataclass(frozen=True)
class Security:
    certificate: x509.Certificate | None = None
    key: RSAPrivateKey | None = field(default=None, repr=False)
    trusted: tuple[x509.Certificate, ...] = ()
    user: str = ""
    password: str = field(default="", repr=False)

    @property
    def application_uri(self) -> str:
        """The one in our certificate, since peers check that the two agree."""
        for extension in self.certificate.extensions if self.certificate else ():
            if isinstance(extension.value, x509.SubjectAlternativeName):
                for uri in extension.value.get_values_for_type(x509.UniformResourceIdentifier):
                    return uri
        return f"{NAMESPACE}:application"

    def trusts(self, der: bytes | None) -> bool:
        """Whether a peer's certificate, which its issuers' may follow, is trusted and in date."""
        return any(
            (der or b"").startswith(known.public_bytes(serialization.Encoding.DER))
            and known.not_valid_before_utc <= datetime.now(UTC) <= known.not_valid_after_utc
            for known in self.trusted
        )

    def admits(self, user: str | None, password: str | None) -> bool:
        return not self.user or (
            user == self.user and hmac.compare_digest((password or "").encode(), self.password.encode())
        )


def security_for(address: Address) -> Security:
    """The settings in the environment, or InputError if they are not enough for `address`."""
    certificate_file, key_file, trusted_path, user, password = (
        os.environ.get(PREFIX + name, "") for name in ("CERTIFICATE", "KEY", "TRUSTED", "USER", "PASSWORD")
    )
    if bool(user) != bool(password):
        raise InputError(f"Set both {PREFIX}USER and {PREFIX}PASSWORD, or neither.")
    if not (certificate_file and key_file and trusted_path):
        needed = f"Set {PREFIX}CERTIFICATE, {PREFIX}KEY and {PREFIX}TRUSTED."
        if not address.loopback:
            raise InputError(
                f"{address} is not on loopback, so OPC UA needs encryption and a trusted certificate. "
                + needed
            )
        if certificate_file or key_file or trusted_path:
            raise InputError(f"The OPC UA certificate settings are incomplete. {needed}")
        return Security(user=user, password=password)
    certificate, key = _load_certificate(Path(certificate_file)), _load_key(Path(key_file))
    if key.public_key() != certificate.public_key():
        raise InputError(f"{key_file} is not the key of {certificate_file}. Check {PREFIX}KEY.")
    files = [Path(trusted_path)]
    if files[0].is_dir():
        files = [file for file in files[0].iterdir() if file.suffix.lower() in _CERTIFICATE_SUFFIXES]
    # Our own is trusted too: only our own processes hold its key, such as the soft-PLC that hil starts.
    return Security(certificate, key, (certificate, *map(_load_certificate, files)), user, password)


def _read(path: Path) -> tuple[bytes, bool]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the {PREFIX}* settings.") from None
    return content, b"-----BEGIN" in content


def _load_certificate(path: Path) -> x509.Certificate:
    content, pem = _read(path)
    try:
        return (x509.load_pem_x509_certificate if pem else x509.load_der_x509_certificate)(content)
    except ValueError:
        raise InputError(f"{path} is not a certificate in DER or PEM form.") from None


def _load_key(path: Path) -> RSAPrivateKey:
    content, pem = _read(path)
    load = serialization.load_pem_private_key if pem else serialization.load_der_private_key
    try:
        key = load(content, os.environ.get(PREFIX + "KEY_PASSWORD", "").encode() or None)
    except (ValueError, TypeError):
        raise InputError(f"{path} is not a private key, or {PREFIX}KEY_PASSWORD does not fit it.") from None
    if not isinstance(key, RSAPrivateKey):
        raise InputError(f"{path} must be an RSA key for OPC UA.")
    return key
