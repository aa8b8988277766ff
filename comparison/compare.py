#!/usr/bin/env python3
"""Runs Quorate and its peers in turn, on the same workloads, and prints a table of medians with their spread."""

import argparse
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import report
from scenarios import ONCE, SCENARIOS, are_quiet, boot, wait
from systems import HERE, PEERS, SYSTEMS


def prepare(names: list[str], build: bool) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    if not build:
        return
    peers = [name for name in names if not name.startswith("quorate")]
    subprocess.run(["env", f"PEERS={PEERS}", str(HERE / "install.sh"), *peers], check=True, stdout=sys.stderr)
    for folder in (HERE.parent, HERE):
        subprocess.run(["cargo", "build", "--release"], check=True, cwd=folder)


def measure(names: list[str], scenarios: list[str], runs: int, seconds: float) -> report.Results:
    """The systems take turns within each scenario, so that a machine whose speed drifts favours none of them."""
    root = Path(tempfile.mkdtemp(prefix="quorate-comparison-"))
    systems = {name: SYSTEMS[name](root / name) for name in names}
    results: report.Results = {name: {} for name in names}
    try:
        for system in systems.values():
            boot(system)
        for scenario in scenarios:
            print(scenario, file=sys.stderr, flush=True)
            for _ in range(1 if scenario in ONCE else runs):
                for name, system in systems.items():
                    wait(lambda: are_quiet(systems.values()))
                    for line, samples in SCENARIOS[scenario](system, seconds).items():
                        results[name].setdefault(line, []).extend(samples)
    except BaseException:
        print(f"the logs and data are kept in {root}", file=sys.stderr)
        raise
    finally:
        for system in systems.values():
            system.kill_all()
    shutil.rmtree(root)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=["quorate", "etcd", "zookeeper"])
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="the length of one throughput run")
    parser.add_argument("--chart", type=Path, help="where to write the chart, as SVG")
    parser.add_argument("--no-build", action="store_true", help="install and build nothing")
    arguments = parser.parse_args()

    prepare(arguments.systems, build=not arguments.no_build)
    results = measure(arguments.systems, arguments.scenarios, arguments.runs, arguments.seconds)
    print(report.table(results))
    if arguments.chart:
        arguments.chart.write_text(report.chart(results))


if __name__ == "__main__":
    main()
