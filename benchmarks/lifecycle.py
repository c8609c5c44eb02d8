"""The cost of a large ledger."""

import contextlib
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.report import Ratio, interleaved, table, timed
from noeta_sandbox import DockerProvider
from noeta_sandbox.ledger.sqlite import SqliteLedger
from tests.support.records import created
from tests.support.stock import spec


def main():
    print(table(large_ledger()))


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
