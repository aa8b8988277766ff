#!/usr/bin/env python3
"""Measures Quorate at a large size and at a tenth of it: keys, clients and servers. Then it runs a long mixed load."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from statistics import median
from time import monotonic as now

from alone import Cluster, Figures, Table, beside, main, running
from scenarios import addresses, columns, cpu_percents, cpu_seconds, generator, percentile, resident, wait

NEWCOMER = 3
SOAK_MINUTES = 10


@contextmanager
def crowd(cluster: Cluster, count: int, figures: Figures) -> Iterator[None]:
    """Keeps clients in the cluster, and counts those that it loses."""
    with beside(generator("quorate", addresses(cluster), "crowd", count)) as process:
        assert process.stdout
        figures["All clients have joined (ms)"] = json.loads(process.stdout.readline())["ms"]
        yield
        figures["Members lost"] = json.loads(process.communicate(timeout=120)[0])["lost"]


def catch_up(cluster: Cluster) -> Figures:
    """Adds a server while 64 writes are in flight and 100 clients are members."""
    figures: Figures = {}
    term = cluster.metric(0, "term")
    with crowd(cluster, 100, figures), beside(generator("quorate", addresses(cluster), "write", 64, 1, 150)):
        start = now()
        cluster.start(NEWCOMER)
        cluster.await_ready(NEWCOMER)
        seconds = now() - start
    elections = cluster.metric(0, "term") - term
    cluster.kill(NEWCOMER)
    return {
        "A new server catches up under writes (s)": seconds,
        "Elections and lost members meanwhile": elections + figures["Members lost"],
    }


def is_writing_a_snapshot(cluster: Cluster) -> bool:
    """A server has two snapshot files while it writes one."""
    return any(len(list(cluster.root.glob(f"n{node}/data/snapshot-*"))) > 1 for node in cluster.founders)


def through_a_snapshot(cluster: Cluster) -> Figures:
    """Writes at a fixed rate for long enough to cause a snapshot."""
    busy = set()
    with beside(generator("quorate", addresses(cluster), "paced", 20_000, 1, 40)) as process:
        end = now() + 40
        while now() < end:
            if is_writing_a_snapshot(cluster):
                busy.add(int(time.time() * 10))
            time.sleep(0.02)
        samples = columns(process.communicate(timeout=120)[0])
    writes = [(int(at * 10) in busy, ms) for at, ms in zip(samples["at"], samples["ms"], strict=True)]
    return {
        "20,000 writes a second, 99th percentile (ms)": percentile((ms for during, ms in writes if not during), 99),
        "The same during a snapshot": percentile((ms for during, ms in writes if during), 99),
    }


def restart(cluster: Cluster) -> float:
    cluster.kill_all()
    start = now()
    for node in cluster.founders:
        cluster.start(node)
    wait(lambda: any(cluster.write(node) for node in cluster.founders), 0.01)
    return now() - start


def timed(command: list[str]) -> float:
    start = now()
    subprocess.run(command, check=True, capture_output=True, timeout=300)
    return now() - start


def keys(count: int) -> Figures:
    with running() as cluster:
        scattered = cluster.ask("bench", "write", f"--keys={count}", "--in-flight=512", "--seconds=3")
        one = cluster.ask("bench", "write", f"--keys={count}", "--in-flight=1", "--seconds=2")
        figures = {"Scattered writes a second": scattered["per_s"], "One writer, median (ms)": one["p50_ms"]}
        figures |= through_a_snapshot(cluster)
        figures["Resident memory a node (MiB)"] = median(resident(cluster))
        figures["All three restart, until a write (s)"] = restart(cluster)
        cluster.await_ready(*cluster.founders)
        file = cluster.root / "backup"
        figures["Backup (s)"] = timed(cluster.command_line("backup", file))
        figures["Restore (s)"] = timed(cluster.command_line("restore", file, "--data", cluster.root / "restored"))
        return figures | catch_up(cluster)


def largest_state(mebibytes: int) -> Figures:
    with running() as cluster:
        cluster.ask(
            "bench", "write", f"--keys={mebibytes}", f"--value-size={1 << 20}", "--seconds=0.1", "--in-flight=1"
        )
        just_filled = catch_up(cluster)
        shutil.rmtree(cluster.root / f"n{NEWCOMER}")
        wait(lambda: not is_writing_a_snapshot(cluster))
        return just_filled | {f"{label}, after all snapshots": it for label, it in catch_up(cluster).items()}


def clients(count: int) -> Figures:
    figures: Figures = {}
    with running() as cluster:
        before = sum(resident(cluster))
        with crowd(cluster, count, figures):
            time.sleep(3)
            figures["CPU of all servers, idle (% of a core)"] = sum(cpu_percents(cluster, 10).values())
            figures["Memory a client, on all servers together (KiB)"] = (sum(resident(cluster)) - before) * 1024 / count
            for is_master in (False, True):
                victim = next(node for node in cluster.founders if (node == cluster.master()) == is_master)
                cluster.kill(victim)
                time.sleep(7)  # longer than a lease
                cluster.start(victim)
                cluster.await_ready(victim)
    return figures


def servers(count: int) -> Figures:
    with running() as cluster:
        master, start = cluster.master(), now()
        for node in range(len(cluster.founders), count):
            cluster.start(node)
        wait(lambda: cluster.active_servers(master) == count, 0.01)
        figures = {"All have started and joined (ms)": (now() - start) * 1e3}
        time.sleep(2)
        master = cluster.master()
        figures["The master's CPU, idle (% of a core)"] = cpu_percents(cluster, 5)[master]
        before = cpu_seconds(cluster, master)
        one = cluster.ask("bench", "write", "--in-flight=1", "--seconds=3")
        figures["The master's CPU for one change (µs)"] = (cpu_seconds(cluster, master) - before) / one["count"] * 1e6
        figures["One writer, median (ms)"] = one["p50_ms"]
        figures["Writes a second, 512 in flight"] = cluster.ask("bench", "write", "--in-flight=512")["per_s"]
    return figures


def fourth_server() -> Figures:
    """As every other server sees it."""

    def all_count(active: int) -> bool:
        return all(cluster.active_servers(node) == active for node in cluster.founders)

    seen, gone = [], []
    with running() as cluster:
        cluster.settings["node.roles"] = "data"
        for _ in range(9):
            start = now()
            cluster.start(NEWCOMER)
            wait(lambda: all_count(4), 0.001)
            seen.append(now() - start)
            start = now()
            cluster.kill(NEWCOMER)
            wait(lambda: all_count(3), 0.001)
            gone.append(now() - start)
    return {
        "From its start until all see it (ms)": median(seen) * 1e3,
        "From kill -9 until all know (ms)": median(gone) * 1e3,
    }


def usage(cluster: Cluster) -> Figures:
    stored = 0
    for file in cluster.root.glob("n*/data/*"):
        with suppress(FileNotFoundError):
            stored += file.stat().st_size
    descriptors = sum(len(os.listdir(f"/proc/{process.pid}/fd")) for process in cluster.processes.values())
    return {"Memory (MiB)": sum(resident(cluster)), "Disk (MiB)": stored / (1 << 20), "Descriptors": descriptors}


def soak() -> dict[str, Figures]:
    """Full mixed load with member churn. In the last fifth, two busy processes for each core run beside it."""
    seconds, totals, peaks = SOAK_MINUTES * 60, Figures(), {}
    with running() as cluster, crowd(cluster, 200, totals), ExitStack() as stack:
        term = cluster.metric(0, "term")
        mix = [("write", 512), ("read", 64), ("locks", 8), ("fanout", 100), ("join", 20)]
        commands = [generator("quorate", addresses(cluster), *it, 1_000_000, 10) for it in mix]
        loads = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
        for process in loads:
            stack.enter_context(process)
            stack.callback(process.kill)
        for fifth in range(1, 6):
            for _ in range(2 * (os.cpu_count() or 1) if fifth == 5 else 0):
                stack.enter_context(beside([sys.executable, "-c", "while True: pass"]))
            samples = []
            for _ in range(seconds // 5):
                time.sleep(1)
                samples.append(usage(cluster))
            peak = {f"{label}, all servers' peak": max(it[label] for it in samples) for label in samples[0]}
            peak["Writes so far (millions)"] = cluster.metric(0, "revision") / 1e6
            peak["Elections so far"] = cluster.metric(0, "term") - term
            peaks[f"To minute {fifth * SOAK_MINUTES // 5}"] = last = peak
        assert all(process.poll() is None for process in loads), "a request failed"
    last["Members lost so far"] = totals["Members lost"]
    return peaks


TABLES: dict[str, Table] = {
    "keys": lambda: {f"{count:,}": keys(count) for count in (100_000, 1_000_000)},
    "state": lambda: {f"{size:,} MiB": largest_state(size) for size in (200, 2000)},
    "clients": lambda: {f"{count:,}": clients(count) for count in (500, 5000)},
    "servers": lambda: {str(count): servers(count) for count in (5, 50)},
    "fourth": lambda: {"Median": fourth_server()},
    "soak": soak,
}

if __name__ == "__main__":
    main(__doc__, TABLES)
