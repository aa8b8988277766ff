"""Mutual TLS (spec/connections.md)."""

import ssl
from pathlib import Path
from typing import Any

from ._errors import TlsError


def load_certs(folder: Path) -> ssl.SSLContext:
    names = ("ca.crt", "tls.crt", "tls.key") if (folder / "tls.crt").exists() else ("ca.pem", "cert.pem", "key.pem")
    ca, certificate, key = (folder / name for name in names)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    # Servers are dialled at addresses learned from peers, so `check_server` stands in for this.
    context.check_hostname = False
    try:
        context.load_verify_locations(ca)
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise TlsError(
            f"can't load {', '.join(names)} from {folder}: {error}; `quorate certs client` makes such a folder"
        ) from None
    return context


def check_server(certificate: dict[str, Any]) -> None:
    units = [value for part in certificate["subject"] for name, value in part if name == "organizationalUnitName"]
    if [unit for unit in units if unit.startswith("quorate-")] != ["quorate-node"]:
        raise TlsError(f"its certificate is not a server's: the OU must be quorate-node, and is {units}")


def explain(error: ssl.SSLError) -> TlsError:
    if isinstance(error, ssl.SSLCertVerificationError):
        return TlsError(f"its certificate fails against our CA: {error.verify_message}")
    if "ALERT" in str(error):
        return TlsError(f"it rejected our certificate: {error.reason}")
    return TlsError(f"TLS failed, so check that the server has `security.certs`: {error.reason}")
