"""`python -m benchmarks [SUITE...]`: all suites, or the named ones."""

import importlib
import sys

SUITES = ["own_images", "lifecycle", "browser_speed", "miniwob"]

if unknown := set(sys.argv[1:]) - set(SUITES):
    sys.exit(f"No suite {unknown.pop()!r}. Choose from: {', '.join(SUITES)}.")
for suite in sys.argv[1:] or SUITES:
    print(f"\n## {suite}\n", flush=True)
    importlib.import_module(f"benchmarks.{suite}").main()
