"""`python -m benchmarks [SUITE...]`: all suites, or the named ones. `targets` names the table's."""

import sys

from benchmarks.runner import main

try:
    sys.exit(main(sys.argv[1:]))
except KeyboardInterrupt:
    sys.exit(130)
