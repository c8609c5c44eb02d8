"""Follows a page as its reader would: from top to bottom, in one shell and one folder.

- A Python block that begins `# NAME.py` is saved under that name.
- A `sh` block is run and must succeed, unless `<!-- not run: REASON -->` stands above it.
- A `text` block that comes next is all of its standard output. There, `...` stands for any part
  of a line or, on a line of its own, for any lines. The width of a gap does not count.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from tests.support.pages import blocks


def follow(page, folder, stand_ins, variables):
    """`stand_ins` maps patterns, such as that of a registry's name, to what the test has."""

    def adapted(block):
        code = block.code
        for pattern, ours in stand_ins.items():
            code = re.sub(pattern, ours, code)
        assert not re.findall(r"https?://(?!127\.0\.0\.1)\S+", code), "add a stand-in"
        return code

    steps = []
    for block, after in pairwise([*blocks(page), None]):
        if block.file_name:
            (folder / block.file_name).write_text(adapted(block), "utf-8")
        elif block.language == "sh" and not block.is_excused:
            steps.append((block, adapted(after) if after and after.language == "text" else None))
    assert steps, f"{page.name} has no command"

    with tempfile.TemporaryDirectory() as logs:
        script = "".join(
            f"{{\n{adapted(block)}}} >{logs}/{n}.out 2>{logs}/{n}.err\n: >{logs}/{n}.done\n"
            for n, (block, _) in enumerate(steps)
        )
        _run(script, folder, variables)
        for n, (block, shown) in enumerate(steps):
            printed, said = (Path(logs, f"{n}.{end}").read_text("utf-8") for end in ("out", "err"))
            assert Path(logs, f"{n}.done").exists(), f"{block} failed:\n{printed}{said}"
            assert not shown or is_shown_by(shown, printed), f"{block} printed:\n{printed}{said}"


def is_shown_by(shown, printed):
    def pattern(line):
        parts = map(re.escape, line.split("..."))
        return r"(?:.*\n)*" if line == "..." else ".*".join(parts) + r"\n"

    def lines(text):
        return [" ".join(line.split()) for line in text.splitlines()]

    whole = "".join(f"{line}\n" for line in lines(printed))
    return bool(re.fullmatch("".join(map(pattern, lines(shown))), whole))


def _run(script, folder, variables):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    with subprocess.Popen(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | variables | {"PATH": path},
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    ) as shell:
        try:
            shell.wait()
        finally:  # a page that fails halfway may leave its server running
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
