"""Certificates for TLS on loopback, made by the openssl command."""

import datetime
import ipaddress
import ssl
import uuid
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from support import execute


class Identity(NamedTuple):
    cert: Path
    key: Path


class Tls(NamedTuple):
    """Whom one end trusts, and what it shows."""

    ca: Path
    identity: Identity | None = None

    def context(self):
        context = ssl.create_default_context(cafile=self.ca)
        if self.identity:
            context.load_cert_chain(*self.identity)
        return context


def openssl(*arguments):
    execute("openssl", *arguments)


def create(stem, common_name, days, extensions, signer=None):
    made = Identity(Path(f"{stem}.pem"), Path(f"{stem}.key"))
    # An empty configuration keeps the system's default extensions out.
    command = ["req", "-x509", "-config", "/dev/null", "-subj", f"/CN={common_name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
    command += ["-days", str(days), "-out", made.cert, "-keyout", made.key]
    if signer:
        command += ["-CA", signer.cert, "-CAkey", signer.key]
    for extension in extensions:
        command += ["-addext", extension]
    openssl(*command)
    return made


def alternative_name(host):
    try:
        return f"IP:{ipaddress.ip_address(host)}"
    except ValueError:
        return f"DNS:{host}"


class Authority:
    def __init__(self, folder, name="ca"):
        self.stem = Path(folder) / name
        extensions = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign,cRLSign"]
        self.identity = create(self.stem, name, 30, extensions)
        self.certificate = self.identity.cert

    def client(self, common_name=None):
        """Trusts this authority, and has a certificate from it if it has a name."""
        return Tls(self.certificate, common_name and self.issue(common_name, hosts=()))

    def issue(self, common_name, hosts=("localhost", "127.0.0.1"), days=2):
        """A certificate and its key, good for a server and for a client."""
        extensions = [
            "basicConstraints=critical,CA:FALSE",
            "keyUsage=critical,digitalSignature",
            "extendedKeyUsage=serverAuth,clientAuth",
        ]
        if hosts:
            extensions.append("subjectAltName=" + ",".join(map(alternative_name, hosts)))
        stem = f"{self.stem}-{uuid.uuid4().hex[:10]}"
        return create(stem, common_name, days, extensions, self.identity)

    def expire(self, identity, seconds):
        """Signs a certificate again, to end this soon. The openssl command counts only in days."""
        old = x509.load_pem_x509_certificate(identity.cert.read_bytes())
        end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)
        names = (old.issuer, old.subject, old.public_key(), old.serial_number)
        new = x509.CertificateBuilder(*names, old.not_valid_before_utc, end, list(old.extensions))
        key = serialization.load_pem_private_key(self.identity.key.read_bytes(), None)
        identity.cert.write_bytes(
            new.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        )
        return end.timestamp()
