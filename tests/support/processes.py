"""Child processes: commands, and host programs for tests that kill or freeze them."""

import contextlib
import inspect
import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, cwd=ROOT, **options):
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextlib.contextmanager
def in_process(function, *arguments, **popen):
    """Runs a module-level function of a test file. Its arguments travel as JSON."""
    code = (
        "import json, runpy, sys;"
        f"runpy.run_path({inspect.getfile(function)!r})[{function.__name__!r}]"
        "(*json.loads(sys.argv[1]))"
    )
    with subprocess.Popen(
        [sys.executable, "-u", "-c", code, json.dumps(arguments, default=str)],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        **popen,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def say(value):
    print(json.dumps(value, default=str), flush=True)


def hear(process):
    line = process.stdout.readline()
    assert line, f"the process ended with {process.wait()}"
    return json.loads(line)


def result_of(function, *arguments, **popen):
    with in_process(function, *arguments, **popen) as process:
        result = hear(process)
        assert process.wait() == 0
        return result
