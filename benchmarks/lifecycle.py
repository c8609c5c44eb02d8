"""Checkpoints of a 1 GB workspace, and the cost of a large ledger."""

import contextlib
import resource
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.report import Amount, Ratio, interleaved, table, timed
from noeta_sandbox import DockerProvider
from noeta_sandbox.ledger.sqlite import SqliteLedger
from tests.support.processes import result_of, say
from tests.support.providers import cleaned_up
from tests.support.records import created
from tests.support.stock import allocate, spec

# 900 MB in nine files, and 100 MB in five thousand.
FILL = (
    "for n in {1..9}; do head -c 100000000 /dev/urandom >large$n; done;"
    " mkdir small; head -c 100000000 /dev/urandom | split -b 20000 -a 3 - small/"
)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        # Ctrl-C kills the other process before it can clean up.
        cleaned_up(DockerProvider, state_dir=Path(folder, "state")),
    ):
        # In a process of its own, whose peak memory is then this work's alone.
        took, peak = result_of(checkpoints, folder)
    print(
        table(
            [
                Ratio("checkpoint 1 GB", took["take"], "`tar -c`, `sha256sum`", took["tar"], 2),
                Ratio("restore 1 GB", took["restore"], "the same, then `sha256sum`, `rm`, `tar -x`",
                      [a + b for a, b in zip(took["tar"], took["untar"], strict=True)], 2),
                Ratio("restore 1 GB", took["restore"], "`tar -c`, `sha256sum`", took["tar"]),
                Amount("the host's whole peak memory for both", peak, "MiB", 100),
                *large_ledger(),
            ]
        )
    )  # fmt: skip


def checkpoints(folder):
    work = Path(folder, "work")
    work.mkdir()
    shell = partial(subprocess.run, shell=True, check=True, cwd=folder, capture_output=True)

    def ours():
        shell("sync")
        take = timed(provider.checkpoint, box.id)
        shell("sync")
        return {"take": take, "restore": timed(provider.restore, box.id, saved)}

    def theirs():
        shell("rm -f a.tar; sync")
        tar = timed(shell, "tar -cf a.tar -C work . && sha256sum a.tar")
        shell("sync")
        untar = timed(shell, "sha256sum a.tar && rm -r work/* && tar -xf a.tar -C work")
        return {"tar": tar, "untar": untar}

    with cleaned_up(DockerProvider, state_dir=Path(folder, "state")) as make:
        provider = make()
        box = allocate(provider, workspace=work)
        box.out(FILL)
        saved = provider.checkpoint(box.id)
        took = interleaved(3, ours, theirs)
    say([took, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024])


def large_ledger():
    def contender(provider, size):
        start = time.perf_counter()
        sandbox_id = provider.allocate("task", spec()).sandbox_id
        try:
            took = {f"allocate {size}": time.perf_counter() - start}
            provider.close()  # so that attach starts as it would in a new process
            took[f"attach {size}"] = timed(provider.attach, sandbox_id)
        finally:
            provider.destroy(sandbox_id)
        return took

    with contextlib.ExitStack() as stack:
        contenders = []
        for size in (10, 10_000):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with contextlib.closing(SqliteLedger(folder)) as ledger:
                for n in range(size):
                    event = created(f"sb-{n}", task_id=f"task {n}", last_used_at=2 * time.time())
                    ledger.commit(f"sb-{n}", 0, event)
            provider = stack.enter_context(DockerProvider(state_dir=folder))
            contenders.append(partial(contender, provider, size))
        took = interleaved(15, *contenders)
    return [
        Ratio(f"{verb}, 10,000 records", took[f"{verb} 10000"], "10", took[f"{verb} 10"], 1.2)
        for verb in ("allocate", "attach")
    ]
