"""What the benchmarks of Quorate alone share: a cluster of any shape, and a table of its figures."""

import argparse
import json
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from compare import prepare
from report import markdown, number
from scenarios import wait
from systems import QUORATE_BIN, Quorate

Figures = dict[str, float]
# The columns of one table, by their headings.
Table = Callable[[], Mapping[str, Figures]]


class Cluster(Quorate):
    certs: Path | None = None

    def command_line(self, *arguments: object, node: int | None = None) -> list[str]:
        servers = ",".join(self.address(it, 1) for it in (self.processes if node is None else [node]))
        certs = [f"--certs={self.certs}"] if self.certs else []
        return [str(QUORATE_BIN / "quorate"), f"--servers={servers}", *certs, "--timeout=60s", *map(str, arguments)]

    def ask(self, *arguments: object, node: int | None = None) -> Any:
        return json.loads(subprocess.check_output(self.command_line("--json", *arguments, node=node), timeout=300))

    def secure(self) -> None:
        def certs(*arguments: str) -> None:
            subprocess.run(
                [QUORATE_BIN / "quorate", "certs", *arguments], cwd=self.root, check=True, capture_output=True
            )

        certs("init", "ca")
        certs("node", "node", "--host=127.0.0.1", "--ca=ca", "--out=node")
        certs("client", "client", "--role=admin", "--ca=ca", "--out=client")
        self.settings["security.certs"], self.certs = str(self.root / "node"), self.root / "client"

    def metric(self, node: int, name: str) -> float:
        with urlopen(f"http://{self.address(node)}/metrics", timeout=30) as reply:
            found = re.search(rf"^quorate_{re.escape(name)} (\S+)", reply.read().decode(), re.MULTILINE)
        assert found, f"there is no metric {name}"
        return float(found[1])

    def active_servers(self, node: int) -> float:
        return self.metric(node, 'members{kind="server",status="active"}')

    def master(self) -> int:
        node = self.leader(list(self.processes))
        assert node is not None
        return node

    def await_ready(self, *nodes: int) -> None:
        for node in nodes:
            wait(partial(self.http, node, "GET", "/_ready"), 0.002)


@contextmanager
def running(founders: int = 3, tls: bool = False) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="quorate-benchmark-") as root:
        cluster = Cluster(Path(root), founders)
        try:
            if tls:
                cluster.secure()
            for node in cluster.founders:
                cluster.start(node)
            wait(lambda: all(cluster.ask("put", "probe", "x", node=node) for node in cluster.founders))
            yield cluster
        finally:
            cluster.kill_all()


@contextmanager
def beside(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command for as long as the block does."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def show(title: str, columns: Mapping[str, Figures]) -> None:
    rows = []
    for label in dict.fromkeys(label for figures in columns.values() for label in figures):
        rows.append([label, *(number(figures[label]) if label in figures else "" for figures in columns.values())])
    print(markdown([title, *columns], rows), end="\n\n", flush=True)


def main(description: str | None, tables: Mapping[str, Table]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--no-build", action="store_true", help="install and build nothing")
    arguments = parser.parse_args()
    prepare([], build=not arguments.no_build)
    for name in arguments.tables:
        show(name.capitalize(), tables[name]())
