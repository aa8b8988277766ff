#!/usr/bin/env python3
"""Times Quorate in each shape of cluster, with each size of value, and each feature through each interface."""

import http.client
import itertools
import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from statistics import median
from time import monotonic as now
from typing import Any

from alone import Cluster, Figures, Table, beside, main, running
from scenarios import columns, generator, load, wait
from systems import HERE, HOST

sys.path.append(str(HERE.parent / "python/src"))
import quorate

SECONDS = 1.5
VALUE = "x" * 256
LISTED = 10_000


def writes_and_reads(run: Callable[[str, int], Figures], many: int) -> Figures:
    return {
        "One writer, median (ms)": run("write", 1)["p50_ms"],
        "Writes a second, many in flight": run("write", many)["per_s"],
        "One reader, median (ms)": run("read", 1)["p50_ms"],
        "Reads a second, 64 in flight": run("read", 64)["per_s"],
    }


def bench(*options: str, many: int = 512, voters: int = 3, tls: bool = False) -> Figures:
    def run(workload: str, in_flight: int) -> Any:
        return cluster.ask("bench", workload, f"--in-flight={in_flight}", f"--seconds={SECONDS}", *options)

    with running(voters, tls) as cluster:
        return writes_and_reads(run, many)


def values(size: int, many: int, tls: bool = False) -> Figures:
    return bench(f"--value-size={size}", many=many, tls=tls)


def tls_cost() -> dict[str, Figures]:
    """Medians of runs that take turns, since the cost is smaller than a machine's drift."""
    samples: dict[str, list[Figures]] = {}
    for _, (size, many), tls in itertools.product(range(3), [(256, 512), (1 << 20, 8)], [False, True]):
        samples.setdefault(f"{size:,} B, {'TLS' if tls else 'plain'}", []).append(values(size, many, tls))
    return {name: {label: median(it[label] for it in runs) for label in runs[0]} for name, runs in samples.items()}


def route(driver: str, kind: int, to_master: bool) -> Figures:
    def run(workload: str, in_flight: int) -> Figures:
        command = generator(driver, cluster.address(node, kind), workload, in_flight, 1, SECONDS)
        return {name: samples[0] for name, samples in columns(subprocess.check_output(command, timeout=60)).items()}

    with running() as cluster:
        node = next(node for node in cluster.founders if (node == cluster.master()) == to_master)
        return writes_and_reads(run, 512)


def medians(steps: dict[str, Callable[[], object]]) -> Figures:
    def measure(step: Callable[[], object]) -> float:
        times, end = [now()], now() + SECONDS / 3
        while times[-1] < end or len(times) < 6:
            step()
            times.append(now())
        return median(after - before for before, after in itertools.pairwise(times)) * 1e3

    return {f"{label} (ms)": measure(step) for label, step in steps.items()}


def transaction() -> bytes:
    return json.dumps({"then": [{"put": f"t/{number}", "value": VALUE} for number in range(100)]}).encode()


def through_commands(cluster: Cluster) -> Figures:
    """Each is a new process and a new connection."""

    def command(*arguments: str, stdin: bytes = b"") -> Callable[[], object]:
        return lambda: subprocess.run(cluster.command_line(*arguments), input=stdin, check=True, capture_output=True)

    def index() -> None:
        command("index", "create", "i", "--shards=10")()
        command("health", "--wait", "green")()
        command("index", "delete", "i")()

    with beside(cluster.command_line("watch", "w")) as watch:
        changes = watch.stdout
        assert changes and changes.readline()
        return medians(
            {
                "Put": command("put", "k", VALUE),
                "Get": command("get", "k"),
                "Transaction of 100 puts": command("txn", stdin=transaction()),
                f"List {LISTED:,} keys": command("list", "quorate-bench/"),
                "Put until a watcher has it": lambda: (command("put", "w", VALUE)(), changes.readline()),
                "Lock and release": command("lock", "l", "--", "true"),
                "Join and leave": command("join", "--", "true"),
                "Send an event": command("send", "topic", VALUE),
                "Index of 20 copies: create, green, delete": index,
            }
        )


def through_http(cluster: Cluster) -> Figures:
    """From Python's own client, on a connection that stays open."""
    link, stream = (http.client.HTTPConnection(HOST, cluster.port(cluster.master()), timeout=10) for _ in range(2))

    def call(method: str, path: str, body: bytes | None = None) -> bytes:
        link.request(method, path, body, {"Content-Type": "application/json"})
        reply = link.getresponse()
        assert reply.status == 200, reply.read()
        return reply.read()

    def next_event() -> bytes:
        return next(line for line in changes if line.startswith(b"data:"))

    def index() -> None:
        call("PUT", "/i", b'{"settings": {"number_of_shards": 10}}')
        call("GET", "/_cluster/health?wait_for_status=green")
        call("DELETE", "/i")

    stream.request("GET", "/_watch/h")
    changes, value, body = stream.getresponse(), VALUE.encode(), transaction()
    next_event()
    lock = f"/_locks/l?lease={json.loads(call('POST', '/_leases?ttl=1m'))['lease']}"
    return medians(
        {
            "Put": lambda: call("PUT", "/_kv/k", value),
            "Get": lambda: call("GET", "/_kv/k"),
            "Transaction of 100 puts": lambda: call("POST", "/_txn", body),
            f"List {LISTED:,} keys": lambda: call("GET", "/_kv/quorate-bench/?prefix"),
            "Put until a watcher has it": lambda: call("PUT", "/_kv/h", value) and next_event(),
            "Lock and release": lambda: (call("POST", lock), call("DELETE", lock)),
            "Send an event": lambda: call("POST", "/_events/topic", value),
            "Index of 20 copies: create, green, delete": index,
        }
    )


def through_python(cluster: Cluster) -> Figures:
    servers = cluster.address(cluster.master(), 1)
    with quorate.connect(servers) as handle:
        changes, puts = handle.watch("py"), [quorate.Put(f"t/{number}", VALUE.encode()) for number in range(100)]
        next(changes)
        return medians(
            {
                "Put": lambda: handle.put("k", VALUE),
                "Get": lambda: handle.get("k"),
                "Transaction of 100 puts": lambda: handle.transact([], puts),
                f"List {LISTED:,} keys": lambda: handle.list("quorate-bench/"),
                "Put until a watcher has it": lambda: (handle.put("py", VALUE), next(changes)),
                "Lock and release": lambda: handle.lock("p").release(),
                "Win an election and resign": lambda: handle.elect("e", "me").release(),
                "Join and leave": lambda: quorate.join(servers).close(),
                "Send an event": lambda: handle.send("topic", VALUE),
            }
        )


def interfaces() -> dict[str, Figures]:
    with running() as cluster:
        cluster.ask("bench", "write", f"--keys={LISTED}", "--seconds=0.1")
        return {"CLI": through_commands(cluster), "HTTP": through_http(cluster), "Python": through_python(cluster)}


def large_answers() -> dict[str, Figures]:
    """One writer, while `/_cluster/state` for 100,000 copies is fetched from the master again and again."""

    def writes() -> Figures:
        one = load(cluster, "write", 1, seconds=3)
        return {"One writer, median (ms)": one["p50_ms"][0], "99th percentile (ms)": one["p99_ms"][0]}

    def fetch() -> None:
        while not done.is_set():
            start, link = now(), http.client.HTTPConnection(HOST, cluster.port(master), timeout=30)
            link.request("GET", "/_cluster/state")
            assert link.getresponse().read()
            fetches.append(now() - start)

    fetches: list[float] = []
    with running() as cluster:
        master, done, start = cluster.master(), threading.Event(), now()
        for number in range(50):
            cluster.ask("index", "create", f"i{number}", "--shards=1000", "--replicas=1")
        wait(lambda: cluster.metric(master, 'shard_copies{state="started"}') == 100_000)
        placed = now() - start
        time.sleep(1)
        before, fetcher = writes(), threading.Thread(target=fetch)
        fetcher.start()
        during = writes()
        done.set()
        fetcher.join()
    return {
        "Alone": before | {"All copies started (s)": placed},
        "While the state is fetched": during | {"One fetch (ms)": median(fetches) * 1e3},
    }


TABLES: dict[str, Table] = {
    "shapes": lambda: {"3 voters": bench(), "5 voters": bench(voters=5), "One hot key": bench("--keys=1")},
    "tls": tls_cost,
    "values": lambda: {"8 B": values(8, 512), "4 KiB": values(4096, 512), "1 MiB": values(1 << 20, 8)},
    "routes": lambda: {
        "Member on the master": route("quorate-member", 1, True),
        "Member elsewhere": route("quorate-member", 1, False),
        "HTTP on the master": route("quorate-http", 0, True),
        "HTTP elsewhere": route("quorate-http", 0, False),
    },
    "interfaces": interfaces,
    "copies": large_answers,
}

if __name__ == "__main__":
    main(__doc__, TABLES)
