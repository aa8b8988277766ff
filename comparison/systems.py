"""One class for each system: how to start a node, who leads, and one committed write."""

import http.client
import json
import os
import socket
import struct
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

HOST = "127.0.0.1"
NODES = range(3)
HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS", HERE / "target/peers")).resolve()
QUORATE_BIN = Path(os.environ.get("QUORATE_BIN", HERE.parent / "target/release")).resolve()
# What a request to a node that is down, starting or leaderless may raise.
NOT_NOW = (OSError, http.client.HTTPException)

Command = list[str | Path]


class System:
    """Three durable nodes on loopback."""

    driver: ClassVar[str]  # its name in the load generator
    base_port: ClassVar[int]
    warmup: ClassVar[int] = 2  # seconds of load before throughput is measured
    load_port: ClassVar[int] = 0  # the kind of port that the load generator dials

    def __init__(self, root: Path) -> None:
        self.root = root
        self.is_warm = False
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def command(self, node: int, home: Path) -> Command:
        raise NotImplementedError

    def leads(self, node: int) -> bool:
        raise NotImplementedError

    def write(self, node: int) -> bool:
        raise NotImplementedError

    def port(self, node: int, kind: int = 0) -> int:
        """Kind 0 is the port for the prober."""
        return self.base_port + 100 * kind + node

    def address(self, node: int, kind: int = 0) -> str:
        return f"{HOST}:{self.port(node, kind)}"

    def start(self, node: int) -> None:
        home = self.root / f"n{node}"
        home.mkdir(parents=True, exist_ok=True)
        with (self.root / f"n{node}.log").open("ab") as log:
            command = self.command(node, home)
            self.processes[node] = subprocess.Popen(command, cwd=home, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def kill(self, node: int) -> None:
        process = self.processes.pop(node)
        self.is_warm = False
        process.kill()
        process.wait()

    def kill_all(self) -> None:
        for node in list(self.processes):
            self.kill(node)

    def leader(self, among: Iterable[int] = NODES) -> int | None:
        for node in among:
            try:
                if self.leads(node):
                    return node
            except NOT_NOW:
                pass
        return None

    def settled(self) -> bool:
        """Whether the cluster can now lose any one node."""
        return all(self.write(node) for node in NODES)

    def http(self, node: int, method: str, path: str, body: object = None) -> Any:
        connection = http.client.HTTPConnection(HOST, self.port(node), timeout=2)
        try:
            data = None if body is None else json.dumps(body).encode()
            connection.request(method, path, data, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            if reply.status != 200:
                raise http.client.HTTPException(reply.status)
            return json.load(reply)
        finally:
            connection.close()


class Etcd(System):
    driver, base_port = "etcd", 21000

    def command(self, node: int, home: Path) -> Command:
        client, peer = f"http://{self.address(node)}", f"http://{self.address(node, 1)}"
        flags = {
            "name": f"n{node}",
            "data-dir": "data",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": ",".join(f"n{other}=http://{self.address(other, 1)}" for other in NODES),
        }
        return [PEERS / "etcd/usr/bin/etcd", *(f"--{flag}={value}" for flag, value in flags.items())]

    def leads(self, node: int) -> bool:
        status = self.http(node, "POST", "/v3/maintenance/status")
        return bool(status.get("leader") == status["header"]["member_id"])

    def write(self, node: int) -> bool:
        return "header" in self.http(node, "POST", "/v3/kv/put", {"key": "cHJvYmU=", "value": "eA=="})


class ZooKeeper(System):
    driver, base_port, warmup = "zookeeper", 21300, 25

    def command(self, node: int, home: Path) -> Command:
        # The stock zoo.cfg, with no cap on connections and a listen queue that takes 1,000 at once.
        config = {
            "tickTime": 2000,
            "initLimit": 10,
            "syncLimit": 5,
            "maxClientCnxns": 0,
            "clientPortListenBacklog": 1024,
            "admin.enableServer": "false",
            "dataDir": home,
            "clientPortAddress": HOST,
            "clientPort": self.port(node),
            **{f"server.{other + 1}": f"{self.address(other, 1)}:{self.port(other, 2)}" for other in NODES},
        }
        (home / "zoo.cfg").write_text("".join(f"{key}={value}\n" for key, value in config.items()))
        (home / "myid").write_text(str(node + 1))
        main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
        return ["java", "-Xmx1000m", "-cp", PEERS / "zookeeper/*", main, home / "zoo.cfg"]

    def leads(self, node: int) -> bool:
        with socket.create_connection((HOST, self.port(node)), 2) as link, link.makefile("rb") as replies:
            link.sendall(b"srvr")
            return b"Mode: leader" in replies.read()

    def write(self, node: int) -> bool:
        """A new session, then setData on the root."""
        with socket.create_connection((HOST, self.port(node)), 2) as link, link.makefile("rb") as replies:

            def call(request: bytes) -> bytes:
                link.sendall(struct.pack(">i", len(request)) + request)
                return replies.read(int.from_bytes(replies.read(4), "big"))

            if not call(struct.pack(">iqiqi16s?", 0, 0, 40000, 0, 16, b"", False)):
                return False
            return call(struct.pack(">iii1si1si", 1, 5, 1, b"/", 1, b"x", -1))[12:16] == bytes(4)


class Consul(System):
    driver, base_port = "consul", 21600

    def command(self, node: int, home: Path) -> Command:
        ports = {"http": self.port(node), "server": self.port(node, 1), "serf_lan": self.port(node, 2)}
        config = {
            "server": True,
            "bootstrap_expect": 3,
            "data_dir": "data",
            "bind_addr": HOST,
            "client_addr": HOST,
            "disable_update_check": True,
            "limits": {"http_max_conns_per_client": 2000},
            "performance": {"raft_multiplier": 1},
            "node_name": f"n{node}",
            "ports": {**ports, "serf_wan": -1, "dns": -1},
            "retry_join": [self.address(other, 2) for other in NODES],
        }
        (home / "consul.json").write_text(json.dumps(config))
        return [PEERS / "consul/bin/consul", "agent", "-config-file=consul.json"]

    def leads(self, node: int) -> bool:
        return bool(self.http(node, "GET", "/v1/status/leader") == self.address(node, 1))

    def write(self, node: int) -> bool:
        return bool(self.http(node, "PUT", "/v1/kv/probe", "x"))


class Quorate(System):
    """The load goes through the library. Outages are probed over HTTP, as etcd's are."""

    driver, base_port, load_port = "quorate", 21900, 1

    def __init__(self, root: Path, founders: int = len(NODES)) -> None:
        super().__init__(root)
        self.founders = range(founders)
        self.settings: dict[str, str] = {}

    def command(self, node: int, home: Path) -> Command:
        settings = {
            "node.name": f"n{node}",
            "path.data": "data",
            "http.port": self.port(node),
            "transport.port": self.port(node, 1),
            "discovery.seed_hosts": ",".join(self.address(other, 1) for other in self.founders),
            "cluster.initial_master_nodes": ",".join(f"n{other}" for other in self.founders),
            **self.settings,
        }
        return [QUORATE_BIN / "quorate-server", *(f"-E{key}={value}" for key, value in settings.items())]

    def leads(self, node: int) -> bool:
        return bool(self.http(node, "GET", "/_cat/master?format=json&local=true")[0]["node"] == f"n{node}")

    def write(self, node: int) -> bool:
        return "revision" in self.http(node, "PUT", "/_kv/probe", "x")


class QuorateHttp(Quorate):
    driver, base_port, load_port = "quorate-http", 22100, 0


SYSTEMS: dict[str, type[System]] = {system.driver: system for system in (Quorate, QuorateHttp, Etcd, ZooKeeper, Consul)}
