"""Taking interleaved samples, and printing them as ratios."""

import statistics
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

#: Peers and test pages are installed here on first use.
DOWNLOADS = Path(__file__).parents[1] / ".dev" / "bench"


@dataclass
class Ratio:
    measure: str
    ours: list[float]
    baseline: str
    theirs: list[float]
    target: float | None = None

    @property
    def value(self):
        return statistics.median(self.ours) / statistics.median(self.theirs)

    def cells(self):
        return [
            self.measure,
            _spread(self.ours),
            self.baseline,
            _spread(self.theirs),
            f"{self.value:.2f}x",
            "" if self.target is None else f"{self.target}x {_verdict(self.value, self.target)}",
        ]


@dataclass
class Amount:
    measure: str
    value: float
    unit: str
    target: float

    def cells(self):
        target = f"{self.target:g} {self.unit} {_verdict(self.value, self.target)}"
        return [self.measure, f"{self.value:.3g} {self.unit}", "", "", "", target]


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


def interleaved(rounds, *contenders):
    """Each contender returns `{name: seconds}`. The first round only warms up."""
    samples = defaultdict(list)
    for number in range(rounds + 1):
        shift = number % len(contenders)
        for contender in contenders[shift:] + contenders[:shift]:
            for name, seconds in contender().items():
                if number:
                    samples[name].append(seconds)
    return dict(samples)


def table(rows):
    head = ["Measure", "Ours, ms (p95)", "Against", "Theirs, ms (p95)", "Ratio", "Target"]
    lines = [head, ["---"] * len(head), *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _verdict(value, target):
    return "met" if value <= target else "**missed**"


def _spread(samples):
    p95 = statistics.quantiles(samples, n=20, method="inclusive")[-1]
    return f"{_ms(statistics.median(samples))} ({_ms(p95)})"


def _ms(seconds):
    return f"{seconds * 1000:,.{1 if seconds < 0.1 else 0}f}"
