"""Taking interleaved samples, and printing them as ratios."""

import statistics
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
#: Peers and test pages are installed here, and results are saved here.
DOWNLOADS = ROOT / ".dev" / "bench"
MIB = 1024**2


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

    @property
    def multiple(self):
        return f"{self.value:.{3 if self.value < 0.2 else 2}f}x"

    def cells(self):
        return [
            self.measure,
            _spread(self.ours),
            self.baseline,
            _spread(self.theirs),
            self.multiple,
            "" if self.target is None else f"{self.target}x {_verdict(self.value, self.target)}",
        ]


@dataclass
class Amount:
    measure: str
    value: float
    unit: str
    target: float
    detail: str = ""

    def cells(self):
        value, limit = (f"{round(n, 2):g} {self.unit}".strip() for n in (self.value, self.target))
        target = f"{limit} {_verdict(self.value, self.target)}"
        return [self.measure, value, self.detail, "", "", target]


@dataclass
class Unmeasured:
    measure: str
    why: str
    verdict: str = "skipped"

    def cells(self):
        return [self.measure, "", self.why, "", "", f"**{self.verdict}**"]


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start


def interleaved(rounds, *contenders):
    """Each contender returns `{name: seconds, or a list of them}`. The first round warms up."""
    samples = defaultdict(list)
    for number in range(rounds + 1):
        shift = number % len(contenders)
        for contender in contenders[shift:] + contenders[:shift]:
            for name, seconds in contender().items():
                if number:
                    samples[name] += seconds if isinstance(seconds, list) else [seconds]
    return dict(samples)


def expect(got, wanted):
    """Unlike `assert`, it also holds under `python -O`."""
    if got != wanted:
        raise AssertionError(f"expected {wanted!r:.300}, got {got!r:.300}")


def table(rows):
    head = ["Measure", "Ours, ms (p95)", "Against", "Theirs, ms (p95)", "Ratio", "Target"]
    lines = [head, ["---"] * len(head), *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _verdict(value, target):
    return "met" if value <= target else "**missed**"


def _spread(samples):
    p95 = statistics.quantiles(samples, n=20, method="inclusive")[-1]
    return f"{milliseconds(statistics.median(samples))} ({milliseconds(p95)})"


def milliseconds(seconds):
    return f"{seconds * 1000:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f}"
