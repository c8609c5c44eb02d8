"""Checkpoints, rewinds and forks on Docker, beside `tar`, restic and the last release.

The workspace is a mounted folder of random bytes: 900 MB in nine files, and 100 MB in 5,000.
A turn rewrites ten of the small ones. `CHECKPOINTS_SCALE=0.02` tries the suite out on less.
"""

import contextlib
import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.report import Amount, Ratio, expect, interleaved, table, timed
from benchmarks.usage import Process
from noeta_sandbox import DockerProvider
from tests.support.processes import hear, in_process, result_of, say
from tests.support.providers import cleaned_up
from tests.support.release import RELEASE, install_release
from tests.support.stock import spec

SCALE = float(os.environ.get("CHECKPOINTS_SCALE", "1"))
FILES, MANY, TURNS = (max(10, round(count * SCALE)) for count in (5_000, 50_000, 100))
SMALL, LARGE, CHANGED, ROUNDS = 20_000, round(100_000_000 * SCALE), 10, 3
TAR = "`tar -c`, `sha256sum`"


class Tree:
    def __init__(self, folder, count, size, large=0):
        self.folder, self._size, self._random = folder, size, random.Random(0)
        self._files = [folder / f"{n // 50}" / f"{n}" for n in range(count)]
        for path in self._files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.urandom(size))
        for n in range(large):
            (folder / f"large{n}").write_bytes(os.urandom(LARGE))

    def change(self):
        """Returns what the files held."""
        before = {path: path.read_bytes() for path in self._random.sample(self._files, CHANGED)}
        for path in before:
            path.write_bytes(os.urandom(self._size))
        return before


def main():
    if not shutil.which("restic"):
        sys.exit("restic is missing. Run `make bench SUITES=checkpoints`, or install it.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Ctrl-C kills the other processes before they can clean up.
        with cleaned_up(DockerProvider, state_dir=folder / "state") as make:
            provider = make(reap_interval=0)
            rows = [*large_workspace(provider, folder), fork(provider, folder), *growth(folder)]
    print(table(rows))


def shell(command, folder):
    subprocess.run(command, shell=True, check=True, cwd=folder, capture_output=True)


def quietly_timed(function, *arguments):
    """Nobody pays for flushing what another wrote."""
    os.sync()
    return timed(function, *arguments)


def undoing(tree, undo):
    before = tree.change()
    took = quietly_timed(undo)
    expect({path: path.read_bytes() for path in before}, before)
    return took


def disk_used(folder):
    return int(subprocess.check_output(["du", "-sB1", folder]).split()[0])


@contextlib.contextmanager
def sandbox_on(provider, folder):
    sandbox_id = provider.allocate(folder.name, spec(workspace=folder)).sandbox_id
    try:
        yield sandbox_id
    finally:
        provider.destroy(sandbox_id)


def forget_all(provider, sandbox_id):
    for saved in provider.checkpoints(sandbox_id):
        provider.delete_checkpoint(saved)
    provider.reap()


def large_workspace(provider, folder):
    tree = Tree(folder / "work", FILES, SMALL, large=9)
    restic = "RESTIC_PASSWORD=x restic --repo restic --cache-dir restic-cache --quiet"
    shell(f"{restic} init && {restic} backup work", folder)

    def ours():
        forget_all(provider, box)
        took = {"first": quietly_timed(provider.checkpoint, box), "next": [], "rewind": []}
        for _ in range(5):
            tree.change()
            took["next"].append(quietly_timed(provider.checkpoint, box))
            took["rewind"].append(rewind(provider.checkpoints(box)[-1]))
        return took

    def rewind(start):
        """The files' part of `client.rewind`, after a turn that has its two checkpoints."""
        before = tree.change()
        step = (start.checkpoint_id, provider.checkpoint(box).checkpoint_id)
        took = quietly_timed(provider._backend.revert, box, [step])
        expect({path: path.read_bytes() for path in before}, before)
        return took

    def theirs():
        shell(f"{restic} backup work", folder)
        tree.change()
        took = {"restic": quietly_timed(shell, f"{restic} backup work", folder)}
        took["tar"] = quietly_timed(shell, "tar -cf a.tar -C work . && sha256sum a.tar", folder)
        (folder / "a.tar").unlink()
        return took

    with sandbox_on(provider, tree.folder) as box:
        took = interleaved(ROUNDS, ours, theirs)
        forget_all(provider, box)
        for _ in range(TURNS):
            provider.checkpoint(box)
            tree.change()
            provider.checkpoint(box)
        least = disk_used(tree.folder) + TURNS * CHANGED * SMALL
        disk = disk_used(folder / "state") / least
        forget_all(provider, box)
    shutil.rmtree(folder / "restic")
    released = released_restores(tree, folder)
    shutil.rmtree(tree.folder)
    return [
        Ratio("checkpoint", took["next"], TAR, took["tar"], 0.1),
        Ratio("checkpoint", took["next"], "a second `restic backup`", took["restic"], 0.25),
        Ratio("first checkpoint", took["first"], TAR, took["tar"], 1.5),
        Ratio("rewind", took["rewind"], f"a full restore at {RELEASE}", released, 0.05),
        Amount(f"disk for {TURNS} turns", disk, "x", 1.2, "one copy and the changed bytes"),
    ]


def released_restores(tree, folder):
    """Last, since each one rewrites every file, which the others would then read again."""
    (folder / "release").mkdir()
    env = os.environ | {"PYTHONPATH": install_release(folder / "release")}
    state_dir = folder / "released-state"

    def restore():
        print(file=host.stdin, flush=True)
        hear(host)

    with (
        cleaned_up(DockerProvider, state_dir=state_dir),
        in_process(restore_on_request, state_dir, tree.folder, env=env) as host,
    ):
        hear(host)
        took = [undoing(tree, restore) for _ in range(ROUNDS)]
    shutil.rmtree(state_dir)
    return took


def restore_on_request(state_dir, workspace):
    with DockerProvider(state_dir=state_dir, reap_interval=0) as provider:
        expect(hasattr(provider, "prune"), False)  # it is the release's code
        box = provider.allocate("task", spec(workspace=Path(workspace))).sandbox_id
        say(saved := provider.checkpoint(box).checkpoint_id)
        for _ in sys.stdin:
            say(provider.restore(box, saved).checkpoint_id)


def fork(provider, folder):
    """Each ends when a command has counted the files in the new sandbox."""
    tree, numbers = Tree(folder / "source", FILES, SMALL), itertools.count()

    def counted(box, began):
        expect(int(box.run("find . -type f | wc -l").stdout), FILES)
        return time.perf_counter() - began

    def ours():
        tree.change()
        os.sync()
        began = time.perf_counter()
        with source.fork() as twin:
            return {"fork": counted(twin, began)}

    def theirs():
        copy = folder / f"copy{next(numbers)}"
        os.sync()
        began = time.perf_counter()
        shell(f"cp -a source {copy}", folder)
        with provider.sandbox(workspace=copy) as box:
            return {"copy": counted(box, began)}

    with provider.sandbox(workspace=tree.folder) as source:
        took = interleaved(5, ours, theirs)
    size = f"{FILES * SMALL / 1e6:g} MB"
    return Ratio(f"fork, {size}", took["fork"], "a cold start and `cp -a`", took["copy"], 1.5)


def growth(folder):
    # Each in a process of its own, whose peak memory is then this work's alone.
    few, many = (result_of(small_files, folder, count) for count in (FILES, MANY))
    times, against = MANY // FILES, f"{FILES:,} files"
    rows = [
        Ratio(f"{name}, {MANY:,} files", many[name], against, few[name], times)
        for name in ("first checkpoint", "checkpoint", "restore")
    ]
    for name in ("host", "daemon"):
        detail = f"{few[name]:.0f} MiB at {against}"
        limit = round(times * few[name])
        rows.append(Amount(f"{name}'s peak, {MANY:,} files", many[name], "MiB", limit, detail))
    return rows


def small_files(folder, count):
    tree = Tree(Path(folder, f"small{count}"), count, 1000)
    took = {"first checkpoint": [], "checkpoint": [], "restore": []}
    with (
        DockerProvider(state_dir=Path(folder, "state"), reap_interval=0) as provider,
        provider.sandbox(workspace=tree.folder) as box,
    ):
        for _ in range(2):
            forget_all(provider, box.id)
            took["first checkpoint"].append(quietly_timed(box.checkpoint))
        for _ in range(5):
            tree.change()
            took["checkpoint"].append(quietly_timed(box.checkpoint))
            took["restore"].append(undoing(tree, lambda: box.restore(box.checkpoints()[-1])))
        daemon = int(box.run("grep VmHWM /proc/1/status").stdout.split()[1]) / 1024
        forget_all(provider, box.id)
    say(took | {"host": Process().peak_memory(), "daemon": daemon})
