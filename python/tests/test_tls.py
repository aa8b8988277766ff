import contextlib
import shutil
import signal
import socket
import ssl
import subprocess
import threading

import pytest
from servers import PATIENCE, Servers, binary, eventually

import quorate


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certs")
    for command in [
        "init ca",
        "init foreign-ca",
        "node node --ca ca --out node",
        "client writer --ca ca --out writer",
        "client reader --ca ca --out reader --role read",
        "client stranger --ca foreign-ca --out stranger",
    ]:
        subprocess.run([binary("quorate"), "certs", *command.split()], cwd=folder, check=True, capture_output=True)
    shutil.copytree(folder / "stranger", folder / "trusting-stranger")
    shutil.copy(folder / "writer/ca.pem", folder / "trusting-stranger")
    return folder


@pytest.fixture(scope="module")
def secure(tmp_path_factory, certs):
    servers = Servers(tmp_path_factory.mktemp("secure"), certs=certs / "node")
    try:
        servers.heal()
        yield servers
    finally:
        servers.stop()


def test_roles_and_the_names_that_kubernetes_uses(secure, certs, tmp_path):
    for ours, theirs in [("ca.pem", "ca.crt"), ("cert.pem", "tls.crt"), ("key.pem", "tls.key")]:
        shutil.copy(certs / "reader" / ours, tmp_path / theirs)
    with quorate.join(secure.addresses["b"], certs=tmp_path, timeout=PATIENCE) as reader:
        with pytest.raises(quorate.Refused) as refused:
            reader.put("forbidden", "x")
        assert refused.value.reason is quorate.Reason.FORBIDDEN
        assert reader.get("forbidden") is None


@pytest.mark.parametrize(
    ("folder", "complaint"),
    [
        (None, "demands TLS"),
        ("stranger", "fails against our CA"),
        ("trusting-stranger", "rejected our certificate"),
        ("missing", "can't load"),
    ],
)
def test_each_fault_is_named(secure, certs, folder, complaint):
    with pytest.raises(quorate.TlsError, match=complaint):
        quorate.connect(secure.addresses["b"], certs=folder and certs / folder, timeout=PATIENCE)


def test_a_server_without_tls(servers, certs):
    def complaint():
        return str(quorate.connect.future(servers.addresses["a"], certs=certs / "writer", timeout=0.3).exception())

    eventually(lambda: "security.certs" in complaint())


def test_a_clients_certificate_cannot_pose_as_a_server(certs):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certs / "reader/cert.pem", certs / "reader/key.pem")
    received = []

    def serve():
        with contextlib.suppress(OSError), context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            received.extend(connection.recv(100))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = threading.Thread(target=serve, daemon=True)
        server.start()
        with pytest.raises(quorate.TlsError):
            quorate.connect(f"127.0.0.1:{listener.getsockname()[1]}", certs=certs / "writer", timeout=PATIENCE)
        server.join(PATIENCE)
    assert not received


def test_a_member_moves_over_tls(secure, certs):
    with quorate.join(secure.addresses["a"], certs=certs / "writer", timeout=PATIENCE, lease=PATIENCE) as client:
        client.put("large", bytes(1 << 20))
        secure.signal("a", signal.SIGKILL)
        assert client.get("large").value == bytes(1 << 20)
