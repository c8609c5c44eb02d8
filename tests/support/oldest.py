"""Environments with the oldest libraries that we allow, and a pytest plugin for them."""

import inspect
import re
import sys
import tomllib

from click import testing
from uv import find_uv_bin

from tests.support.processes import ROOT, run

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
#: Their own tools need newer libraries: MCP's client, Inspect, Playwright and the like.
_NEEDS_NEWER = re.compile(
    r"^\s*(from|import) (mcp|inspect_ai|deepagents|agent_sandbox|tests\.support\.release)\b"
    r"|^(from|import) (playwright|noeta_sandbox_browser)\b"
    r"|schemathesis|\"mypy\"",
    re.MULTILINE,
)


def bounds(extra):
    wanted = PROJECT["dependencies"] + PROJECT["optional-dependencies"][extra]
    return dict(re.match(r"([\w-]+)>=([\w.]+)", one).groups() for one in wanted)


def install(venv, extra, tools=()):
    """Returns its Python. An extra, or a Python after 3.11, may itself raise a bound.

    All else is at its locked version where it can be, so that no new release changes the outcome.
    """
    uv, python = find_uv_bin(), venv / "bin/python"
    run(uv, "venv", "--clear", "--python", sys.executable, venv)
    lock = (ROOT / "requirements.lock").read_text().splitlines()
    locked = {line.partition("==")[0]: line for line in lock}
    (venv / "tools.in").write_text("\n".join(locked[name] for name in tools))
    preferred = [line for name, line in locked.items() if name not in bounds(extra)]
    (pins := venv / "pins.txt").write_text("\n".join(preferred))
    sources = ["pyproject.toml", venv / "tools.in", "--extra", extra]
    lowest = ["--resolution", "lowest-direct", "--only-binary", ":all:"]
    run(uv, "pip", "compile", "--python", python, *sources, *lowest, "--output-file", pins)
    run(uv, "pip", "install", "--python", python, "--requirement", pins, "--editable", ROOT)
    return python


def pytest_ignore_collect(collection_path):
    if collection_path.match("test_*.py") and _NEEDS_NEWER.search(collection_path.read_text()):
        return True
    return None


def pytest_collection_modifyitems(items):
    """The same for an example of the docs."""

    def code_of(item):
        block = item.callspec.params.get("block") if hasattr(item, "callspec") else None
        return getattr(block, "code", "")

    items[:] = [item for item in items if not _NEEDS_NEWER.search(code_of(item))]


def pytest_configure():
    """The tests read a command's two streams apart and together, as click has it from 8.2."""
    if "mix_stderr" in inspect.signature(runner := testing.CliRunner).parameters:
        testing.CliRunner = lambda: runner(mix_stderr=False)
        testing.Result.output = property(lambda done: done.stdout + done.stderr)
