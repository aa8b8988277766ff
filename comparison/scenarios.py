"""What is measured. Each scenario takes a running cluster, and gives samples under the names of the table's lines."""

import itertools
import json
import os
import random
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import quantiles
from time import monotonic as now

from systems import HERE, NODES, NOT_NOW, QUORATE_BIN, Quorate, System

LOAD = Path(os.environ.get("CARGO_TARGET_DIR", HERE / "target")) / "release/quorate-comparison"
PROBE_INTERVAL = 0.01

Samples = dict[str, list[float]]


def wait(condition: Callable[[], object], interval: float = 0.1) -> None:
    deadline = now() + 120
    while now() < deadline:
        with suppress(*NOT_NOW):
            if condition():
                return
        time.sleep(interval)
    raise TimeoutError("the cluster did not get there")


@contextmanager
def probing(system: System, nodes: Iterable[int]) -> Iterator[list[tuple[float, float]]]:
    """Starts a write every 10 ms without waiting for earlier ones, so that no client's time-out is measured.

    Gives when each committed write was sent and acknowledged.
    """
    commits: list[tuple[float, float]] = []
    done = threading.Event()

    def attempt(node: int) -> None:
        sent = now()
        with suppress(*NOT_NOW):
            if system.write(node):
                commits.append((sent, now()))

    def launch() -> None:
        for node in itertools.cycle(nodes):
            threading.Thread(target=attempt, args=(node,), daemon=True).start()
            if done.wait(PROBE_INTERVAL):
                return

    threading.Thread(target=launch, daemon=True).start()
    try:
        yield commits
    finally:
        done.set()


def boot(system: System) -> float:
    """Starts the nodes on empty directories, and gives the seconds until the first committed write."""
    start = now()
    for node in NODES:
        system.start(node)
    with probing(system, NODES) as commits:
        wait(lambda: commits, 0.02)
    wait(system.settled)
    return min(acknowledged for _, acknowledged in commits) - start


def cold(system: System, seconds: float) -> Samples:
    for node in NODES:
        system.kill(node)
        shutil.rmtree(system.root / f"n{node}")
    return {"cold": [boot(system) * 1e3]}


def outage(system: System, how: signal.Signals) -> float:
    """The longest time without a committed write, from the signal until a new leader has committed one."""
    time.sleep(1.5 + random.random())
    leader = system.leader()
    assert leader is not None
    survivors = [node for node in NODES if node != leader]
    start = now()
    system.processes[leader].send_signal(how)
    with probing(system, survivors) as commits:
        wait(lambda: commits and system.leader(survivors) is not None, 0.05)
        elected = now()
        wait(lambda: any(sent > elected for sent, _ in commits), 0.05)
    system.kill(leader)
    system.start(leader)
    wait(system.settled)
    return longest_gap(start, commits)


def longest_gap(start: float, commits: list[tuple[float, float]]) -> float:
    times = [start, *sorted(acknowledged for _, acknowledged in commits)]
    return max(after - before for before, after in itertools.pairwise(times)) * 1e3


def failover(how: signal.Signals, system: System, seconds: float) -> Samples:
    return {how.name: [outage(system, how)]}


def calm(system: System) -> Samples:
    """The gap that the probes leave by themselves, over as many as the shortest outage takes."""
    time.sleep(1.5)
    leader = system.leader()
    start = now()
    with probing(system, [node for node in NODES if node != leader]) as commits:
        wait(lambda: len(commits) >= 10, 0.05)
    return {"calm": [longest_gap(start, commits)]}


def terminate(system: System, seconds: float) -> Samples:
    return calm(system) | failover(signal.SIGTERM, system, seconds)


def addresses(system: System) -> str:
    leader = system.leader()
    return ",".join(system.address(node, system.load_port) for node in sorted(NODES, key=lambda node: node != leader))


def generator(driver: str, servers: str, workload: str, count: int, rounds: int = 1, seconds: float = 5) -> list[str]:
    return [str(part) for part in (LOAD, driver, servers, workload, count, rounds, seconds)]


def columns(output: bytes) -> Samples:
    rows = [json.loads(line) for line in output.splitlines()]
    return {name: [row[name] for row in rows] for name in rows[0]}


def load(system: System, workload: str, count: int, rounds: int = 1, seconds: float = 5) -> Samples:
    command = generator(system.driver, addresses(system), workload, count, rounds, seconds)
    return columns(subprocess.check_output(command, timeout=200))


def percentile(samples: Iterable[float], rank: int) -> float:
    return quantiles(samples, n=100, method="inclusive")[rank - 1]


def write(system: System, seconds: float) -> Samples:
    if not system.is_warm:
        load(system, "write", 32, seconds=system.warmup)
        system.is_warm = True
    one, some, many = (load(system, "write", count, seconds=seconds) for count in (1, 64, 512))
    lines = {"p50": one["p50_ms"], "p99": one["p99_ms"], "write64": some["per_s"], "write512": many["per_s"]}
    paced = load(system, "paced", 1000, seconds=seconds)["ms"]
    return lines | {"paced p50": [percentile(paced, 50)], "paced p99": [percentile(paced, 99)]} | bench(system, seconds)


def bench(system: System, seconds: float) -> Samples:
    """The same writes from `quorate bench`, and the floor under them."""
    if not isinstance(system, Quorate) or system.load_port == 0:
        return {}

    def run(in_flight: int, field: str) -> list[float]:
        options = [f"--servers={addresses(system)}", f"--in-flight={in_flight}", f"--seconds={seconds}"]
        command = [str(QUORATE_BIN / "quorate"), "--json", "bench", "write", *options]
        return [json.loads(subprocess.check_output(command, timeout=200))[field]]

    floor = columns(subprocess.check_output([LOAD.with_name("floor"), system.root], timeout=200))
    return {"bench p50": run(1, "p50_ms"), "bench write512": run(512, "per_s")} | floor


def read(system: System, seconds: float) -> Samples:
    return {"read64": load(system, "read", 64, 2, seconds / 2)["per_s"][1:]}


def locks(system: System, seconds: float) -> Samples:
    if system.driver == "zookeeper":  # It has recipes for locks, but none of its own.
        return {}
    return {"locks": load(system, "locks", 8, seconds=seconds)["per_s"]}


def fanout(system: System, seconds: float) -> Samples:
    return {"fanout": load(system, "fanout", 1000, 60)["ms"][30:]}


def join(system: System, seconds: float) -> Samples:
    one, many = load(system, "join", 1, 100), load(system, "join", 1000, 5)
    return {"join1": one["ms"][50:], "join1000": many["ms"][2:]}


def expire(system: System, seconds: float) -> Samples:
    return {"expire": load(system, "expire", 1, 2)["ms"]}


def resident(system: System, kind: str = "VmRSS") -> list[float]:
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in system.processes.values())
    return [int(re.findall(rf"{kind}:\s*(\d+)", status)[0]) / 1024 for status in statuses]


def cpu_seconds(system: System, node: int) -> float:
    # This is the clock that clock_getcpuclockid(3) gives on Linux.
    return time.clock_gettime(~system.processes[node].pid << 3 | 2)


def cpu_percents(system: System, seconds: float) -> dict[int, float]:
    before = {node: cpu_seconds(system, node) for node in system.processes}
    time.sleep(seconds)
    return {node: (cpu_seconds(system, node) - start) / seconds * 100 for node, start in before.items()}


def are_quiet(systems: Iterable[System]) -> bool:
    """Whether they use under a fifth of a core in all, and so have finished what their last turns left."""
    return sum(percent for system in systems for percent in cpu_percents(system, 0.2).values()) < 20


def idle(system: System, seconds: float) -> Samples:
    time.sleep(seconds * 1.5)
    percents = list(cpu_percents(system, seconds * 3).values())
    return {"idle cpu": percents, "idle memory": resident(system), "idle heap": resident(system, "RssAnon")}


def fill(system: System, seconds: float) -> Samples:
    cold(system, seconds)
    load(system, "fill", 100_000)
    time.sleep(5)
    return {"full memory": resident(system), "full heap": resident(system, "RssAnon")}


Scenario = Callable[[System, float], Samples]

# In the order in which they run. `cold` leaves the empty cluster that `idle` needs.
SCENARIOS: dict[str, Scenario] = {
    "cold": cold,
    "idle": idle,
    "write": write,
    "read": read,
    "locks": locks,
    "fanout": fanout,
    "expire": expire,
    "join": join,
    "kill": partial(failover, signal.SIGKILL),
    "stop": partial(failover, signal.SIGSTOP),
    "term": terminate,
    "fill": fill,
}
# These take several samples by themselves.
ONCE = {"idle", "expire", "fill"}
