"""No `except` on the host drops an error without a line. Ruff bans `contextlib.suppress`."""

import ast
from pathlib import Path

import pytest

import noeta_sandbox

PACKAGE = Path(noeta_sandbox.__file__).parent
#: Not failures: the answer that something is not there, and our own signals.
ANSWERS = {
    *("FileNotFoundError", "docker.errors.NotFound", "LookupError"),
    *("Asleep", "EditedMeanwhile", "SourceClosed", "asyncio.CancelledError"),
}


def silent_handlers(source):
    """The lines of those that neither raise, nor log, nor hand the error on."""
    return [
        handler.lineno
        for handler in ast.walk(ast.parse(source))
        if isinstance(handler, ast.ExceptHandler)
        if not (handler.type and ast.unparse(handler.type) in ANSWERS)
        if not any(
            isinstance(node, ast.Raise)
            or (isinstance(node, ast.Name) and node.id in (handler.name, "ignored", "_log"))
            for node in ast.walk(handler)
        )
    ]


def test_no_error_is_swallowed_without_a_line():
    silent = [
        f"{path.relative_to(PACKAGE)}:{line}"
        for path in sorted(PACKAGE.rglob("*.py"))
        if path != PACKAGE / "cli/log.py"  # it cannot log that it cannot log
        for line in silent_handlers(path.read_text("utf-8"))
    ]
    assert not silent, f"Call `ignored()` of basics/debug.py at {' '.join(silent)}"


@pytest.mark.parametrize(
    ("handler", "is_silent"),
    [
        ("except OSError: pass", True),
        ("except OSError as error: value = None", True),
        ("except (FileNotFoundError, OSError): pass", True),
        ("except FileNotFoundError: value = None", False),
        ("except OSError: ignored()", False),
        ("except OSError as error: future.set_exception(error)", False),
    ],
)
def test_a_silent_handler_is_found(handler, is_silent):
    assert silent_handlers(f"try: work()\n{handler}") == [2] * is_silent
