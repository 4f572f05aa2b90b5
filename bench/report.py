"""The medians of a run, as lines for the terminal and as a Markdown table."""

import statistics
from dataclasses import dataclass

from measure import Sample
from rows import Row

COLUMN = 29


@dataclass(frozen=True)
class Result:
    row: Row
    samples: dict[str, Sample | None]  # of the peers that took part; None if one failed

    def speed(self, peer: str) -> float | None:
        """Each round's own ratio counts, since the machine's speed changes between rounds."""
        baseline, sample = next(iter(self.samples.values()), None), self.samples.get(peer)
        if not baseline or not sample or self.row.name == "idle":
            return None
        pairs = zip(baseline.rounds, sample.rounds, strict=False)
        return statistics.median(theirs / ours for theirs, ours in pairs)

    def cell(self, peer: str) -> tuple[str, str, str]:
        """The value, the speed and the CPU time."""
        sample, speed = self.samples.get(peer), self.speed(peer)
        if not sample:
            return "failed" if peer in self.samples else "", "", ""
        if self.row.name == "idle":
            return format_bytes(sample.value), "", f"{sample.cpu_seconds:.2%}"
        unit = self.row.unit
        value = f"{1 / sample.value:.3g} {unit}/s" if unit else format_seconds(sample.value)
        return value, f"{speed:.2f}×" if speed else "", f"{sample.cpu_seconds:.3g}"


def format_bytes(count: float) -> str:
    return f"{count / 2**20:.1f} MiB"


def format_seconds(seconds: float) -> str:
    units = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
    scale, unit = next((pair for pair in units if seconds >= pair[0]), units[-1])
    return f"{seconds / scale:.3g} {unit}"


def text_heading(peers: list[str]) -> str:
    return " " * 20 + "".join(f"| {peer:{COLUMN}}" for peer in peers)


def text_line(result: Result, peers: list[str]) -> str:
    cells = [
        f"{value:>9} {speed:>7} {cpu:>6}{' cpu' if cpu else ''}"
        for value, speed, cpu in map(result.cell, peers)
    ]
    columns = "".join(f"| {cell:{COLUMN}}" for cell in cells)
    return f"{result.row.name:20}{columns}"


def markdown_table(lines: list[list[str]]) -> str:
    heading, *body = (f"| {' | '.join(line)} |\n" for line in lines)
    return "".join([heading, "|---" * len(lines[0]) + "|\n", *body])


def markdown(results: list[Result], peers: list[str]) -> str:
    lines = [["row", *peers, "CPU seconds, in the same order"]]
    for result in results:
        first, *others = cells = [result.cell(peer) for peer in peers]
        figures = [first[0], *(speed or value for value, speed, _ in others)]
        cpu = " / ".join(cpu or "none" for _, _, cpu in cells)
        lines.append([result.row.name, *figures, cpu])
    return markdown_table(lines)
