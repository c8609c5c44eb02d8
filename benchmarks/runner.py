"""Running suites, and printing and saving what they found."""

import importlib
import multiprocessing
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

from benchmarks import chart
from benchmarks.report import DOWNLOADS, ROOT, Ratio, Unmeasured, table

#: Together they make one table. Each has `rows()`, and a docstring that gives its method.
TARGETS = [
    *("starts", "wake", "crowd", "peers", "lazy", "calls", "at_once"),
    *("transfer", "idle", "imports", "scale", "soak"),
]
#: Each has `main()`, and prints for itself.
OTHERS = ["own_images", "checkpoints", "lifecycle", "cluster_scale", "browser_speed", "miniwob"]
_PUBLISHED_CHART = ROOT / "docs" / "performance.svg"


def main(names):
    if unknown := set(names) - {"targets", *TARGETS, *OTHERS}:
        return f"No suite {unknown.pop()!r}. Choose from: targets, {', '.join(TARGETS + OTHERS)}."
    chosen = {*names, *(TARGETS if "targets" in names else [])} or {*TARGETS, *OTHERS}
    failed = _report_targets([suite for suite in TARGETS if suite in chosen])
    for suite in OTHERS:
        if suite in chosen:
            print(f"\n## {suite}\n", flush=True)
            try:
                _in_own_process(_print_other, suite)
            except (Exception, SystemExit) as error:
                _explain(error)
                failed.append(suite)
    return f"Failed: {', '.join(failed)}." if failed else 0


def _report_targets(suites):
    rows, methods, failed = [], [], []
    for suite in suites:
        print(f"Measuring {suite}...", end=" ", flush=True)
        began = time.monotonic()
        try:
            found, method = _in_own_process(_measure, suite)
        except (Exception, SystemExit) as error:  # the other suites' minutes are not thrown away
            _explain(error)
            failed.append(suite)
            rows.append(Unmeasured(f"`{suite}`", type(error).__name__, "failed"))
        else:
            rows += found
            methods.append(f"- `{suite}`: {' '.join(method.split())}")
        print(f"{time.monotonic() - began:.0f} s", flush=True)
    if suites:
        text = "\n".join([table(rows), "", *methods, ""])
        print(f"\n## targets\n\n{text}")
        name = "targets" if suites == TARGETS else "-".join(suites)
        _save(DOWNLOADS / f"{name}.md", text)
        if ratios := [row for row in rows if isinstance(row, Ratio) and row.target]:
            # Only a whole table may replace the published chart.
            whole = suites == TARGETS and not any(isinstance(row, Unmeasured) for row in rows)
            _save(_PUBLISHED_CHART if whole else DOWNLOADS / f"{name}.svg", chart.draw(ratios))
    return failed


def _explain(error):
    """A suite that exits has said what it lacks. Anything else needs its traceback."""
    if isinstance(error, SystemExit):
        print(error, file=sys.stderr)
    else:
        traceback.print_exception(error)


def _save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    print(f"Saved {path.relative_to(ROOT)}", flush=True)


def _in_own_process(function, suite):
    """No suite inherits another's memory or threads. After Ctrl-C, this waits for its clean-up."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, suite).result()


def _measure(suite):
    module = importlib.import_module(f"benchmarks.targets.{suite}")
    return module.rows(), module.__doc__


def _print_other(suite):
    importlib.import_module(f"benchmarks.{suite}").main()
