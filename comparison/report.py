"""The table and the chart."""

from dataclasses import dataclass
from math import log2
from statistics import median

from scenarios import Samples

Results = dict[str, Samples]


@dataclass
class Line:
    key: str
    label: str
    more_is_better: bool = False
    # The peers' figure to compare with, for a line that is only a note on the one before.
    against: str | None = None


LINES = [
    Line("p50", "One writer, median (ms)"),
    Line("bench p50", "The same, from `quorate bench`", against="p50"),
    Line("floor p50", "Its floor, without polling", against="p50"),
    Line("p99", "One writer, 99th percentile (ms)"),
    Line("floor p99", "Its floor, without polling", against="p99"),
    Line("paced p50", "At a fixed 1,000 writes a second, median (ms)"),
    Line("floor paced p50", "Its floor", against="paced p50"),
    Line("paced p99", "At that rate, 99th percentile (ms)"),
    Line("floor paced p99", "Its floor", against="paced p99"),
    Line("write64", "Writes a second, 64 in flight", more_is_better=True),
    Line("write512", "Writes a second, 512 in flight", more_is_better=True),
    Line("bench write512", "The same, from `quorate bench`", more_is_better=True, against="write512"),
    Line("read64", "Strongest reads a second, 64 in flight", more_is_better=True),
    Line("locks", "Lock handovers a second, 8 contenders", more_is_better=True),
    Line("fanout", "One write to 1,000 watchers (ms)"),
    Line("floor fanout", "Its floor", against="fanout"),
    Line("join1", "One member joins and is seen (ms)"),
    Line("floor join1", "Its floor", against="join1"),
    Line("join1000", "1,000 members join at once (ms)"),
    Line("floor join1000", "Its floor", against="join1000"),
    Line("SIGKILL", "No writes after kill -9 of the master (ms)"),
    Line("SIGSTOP", "No writes after the master freezes (ms)"),
    Line("SIGTERM", "No writes after SIGTERM of the master (ms)"),
    Line("calm", "The same probes, with no failure", against="calm"),
    Line("expire", "A dead member is gone, at the shortest lease (ms)"),
    Line("cold", "Empty disks to the first write (ms)"),
    Line("idle memory", "Resident memory a node, idle (MiB)"),
    Line("idle heap", "The same, without mapped files such as its code", against="idle heap"),
    Line("full memory", "Resident memory a node, 100,000 keys (MiB)"),
    Line("full heap", "The same, without mapped files", against="full heap"),
    Line("idle cpu", "CPU a node, idle (%)"),
]


def number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def advantage(line: Line, results: Results) -> float | None:
    """How many times better the first system is than the best of the others."""
    ours, *others = results.values()
    theirs = [median(samples[key]) for samples in others if (key := line.against or line.key) in samples]
    if line.key not in ours or not theirs:
        return None
    mine = median(ours[line.key])
    return mine / max(theirs) if line.more_is_better else min(theirs) / mine


def markdown(heading: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def table(results: Results) -> str:
    def cell(samples: list[float] | None) -> str:
        return f"{number(median(samples))} ({number(min(samples))}-{number(max(samples))})" if samples else ""

    rows = []
    for line in LINES:
        cells, ratio = [cell(samples.get(line.key)) for samples in results.values()], advantage(line, results)
        if any(cells):
            rows.append([line.label, *cells, f"{ratio:.1f}" if ratio else ""])
    return markdown(["", *results, "Times better than the best peer"], rows)


def chart(results: Results) -> str:
    """An SVG with one bar for each line. The scale is logarithmic, so a peer's win points the other way."""
    bars = [(line.label, ratio) for line in LINES if not line.against and (ratio := advantage(line, results))]
    origin, height = 420, 22 * len(bars) + 40
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" style="font: 13px sans-serif">',
        f'<rect width="760" height="{height}" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">How many times better than the best peer, in one run</text>',
    ]
    for row, (label, ratio) in enumerate(bars):
        top, end = 32 + 22 * row, origin + max(-80, min(280, 50 * log2(ratio)))
        left, width = min(origin, end), abs(end - origin) + 1
        colour = "#2a7d6f" if ratio >= 1 else "#b5483a"
        parts += [
            f'<text x="10" y="{top + 13}">{label}</text>',
            f'<rect x="{left:.0f}" y="{top}" width="{width:.0f}" height="16" fill="{colour}"/>',
            f'<text x="{max(origin, end) + 6:.0f}" y="{top + 13}">{ratio:.1f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
