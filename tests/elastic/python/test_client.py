"""opensearch-py against three real servers. `run.sh` runs it."""

import json
import os
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from opensearchpy import AuthorizationException, NotFoundError, OpenSearch, RequestError

BIN = Path(os.environ["QUORATE_BIN"])
PATIENCE = 60


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [held.getsockname()[1] for held in sockets]
    for held in sockets:
        held.close()
    return ports


def wait_until(what, holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.05)


class Client(unittest.TestCase):
    def setUp(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        ports = free_ports(6)
        self.seeds = ",".join(f"127.0.0.1:{port}" for port in ports[:3])
        self.urls = [f"http://127.0.0.1:{port}" for port in ports[3:]]
        self.servers = [self.start(folder, number, ports[number], ports[number + 3]) for number in range(3)]
        self.client = self.connect()
        wait_until("the first server answers", self.client.ping)
        self.client.cluster.health(wait_for_nodes=3)

    def start(self, folder, number, port, http_port):
        settings = {
            "node.name": f"n{number}",
            "node.attr.zone": f"z{number}",
            "path.data": folder / str(number),
            "transport.port": port,
            "http.port": http_port,
            "discovery.seed_hosts": self.seeds,
            "cluster.initial_master_nodes": "n0,n1,n2",
        }
        command = [BIN / "quorate-server", *(f"-E{key}={value}" for key, value in settings.items())]
        server = subprocess.Popen(command, env={**os.environ, "RUST_LOG": "error"})
        self.addCleanup(server.wait)
        self.addCleanup(server.kill)
        return server

    def connect(self, number=0, **options):
        client = OpenSearch(self.urls[number], timeout=PATIENCE, **options)
        self.addCleanup(client.close)
        return client

    def test_the_manual(self):
        page = (Path(__file__).parents[3] / "docs/elasticsearch-api.md").read_text()
        code, names = page.split("```python\n")[1].split("```")[0], {}
        exec(code.replace("http://localhost:4847", self.urls[0]), names)
        self.addCleanup(names["client"].close)
        self.assertEqual(len(names["client"].transport.connection_pool.connections), 3)

    def test_indices(self):
        indices = self.client.indices
        created = indices.create(index="logs", body={"settings": {"number_of_shards": 2}}, wait_for_active_shards="all")
        self.assertTrue(created["shards_acknowledged"])
        self.assertEqual([indices.exists(index=name) for name in ("logs", "nope")], [True, False])
        with self.assertRaises(RequestError) as caught:
            indices.create(index="logs")
        self.assertEqual(caught.exception.error, "resource_already_exists_exception")

        indices.put_settings(index="lo*", body={"index.blocks.read_only": True})
        settings = indices.get_settings(index=["logs"], name="index.blocks.*", flat_settings=True)
        self.assertEqual(settings, {"logs": {"settings": {"index.blocks.read_only": "true"}}})
        self.assertRaises(AuthorizationException, indices.delete, index="logs")
        indices.put_settings(index="logs", body={"index.blocks.read_only": None})
        indices.delete(index="logs")
        self.assertRaises(NotFoundError, indices.get, index="logs")

    def test_cluster(self):
        cluster, cat = self.client.cluster, self.client.cat
        self.assertEqual(self.client.info()["name"], "n0")
        cluster.put_settings(body={"persistent": {"cluster.routing.rebalance.enable": "none"}})
        self.assertEqual(cluster.get_settings()["persistent"]["cluster"]["routing"], {"rebalance": {"enable": "none"}})
        self.client.indices.create(index="logs", body={"settings": {"number_of_replicas": 0}})
        home = cluster.allocation_explain(body={"index": "logs", "shard": 0, "primary": True})["current_node"]["name"]
        away = "n1" if home == "n0" else "n0"
        cluster.reroute(
            body={"commands": [{"move": {"index": "logs", "shard": 0, "from_node": home, "to_node": away}}]}
        )
        cluster.health(wait_for_status="green", wait_for_no_relocating_shards=True)
        self.assertEqual(cat.shards(h=["index", "node"]), f"logs {away}\n")

        state = [BIN / "quorate", "--servers", self.seeds, "--json", "state"]
        self.assertEqual(json.loads(subprocess.check_output(state)), cluster.state())
        tables = [cat.nodes, cat.nodeattrs, cat.allocation, cat.cluster_manager, cat.health, cat.indices]
        self.assertEqual([len(table(format="json")) for table in tables], [3, 3, 3, 1, 1, 1])
        self.assertIsInstance(cluster.pending_tasks()["tasks"], list)

        cluster.post_voting_config_exclusions(node_names="n2")
        voters = cluster.state(metric="metadata")["metadata"]["cluster_coordination"]["last_committed_config"]
        self.assertNotIn(next(iter(self.client.nodes.info(node_id="n2")["nodes"])), voters)
        cluster.delete_voting_config_exclusions(wait_for_removal=False)

    def test_sniffing_outlives_the_only_server_that_it_was_given(self):
        client = self.connect(sniff_on_start=True, sniff_on_connection_fail=True, sniff_timeout=PATIENCE)

        def known():
            return {connection.host for connection in client.transport.connection_pool.connections}

        self.assertEqual(known(), set(self.urls))
        self.servers[0].kill()
        self.servers[0].wait()
        # Until then each sniff puts it back, and every retry may pick it.
        survivors = [self.connect(number) for number in (1, 2)]
        wait_until("it is off the lists", lambda: all(len(it.nodes.info()["nodes"]) == 2 for it in survivors))
        # The client takes the servers in turn, so one of these meets the dead one.
        for _ in self.urls:
            client.cluster.health(wait_for_nodes=2)
        self.assertEqual(known(), set(self.urls[1:]))
        self.assertTrue(client.indices.create(index="after")["shards_acknowledged"])


if __name__ == "__main__":
    unittest.main()
