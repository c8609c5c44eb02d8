"""200 of `await box.run("sleep 2")` at once, in one new Docker sandbox, from one event loop.

The figure is the slowest of three rounds, each in a sandbox that has one connection open. A task
that wakes every 10 ms counts the threads, and notes how late the loop lets it be.
"""

import asyncio
import threading
import time

from benchmarks.engines import docker_provider
from benchmarks.report import Amount, expect

CALLS, ROUNDS, TICK = 200, 3, 0.01


def rows():
    with docker_provider() as (provider, _):
        rounds = [asyncio.run(one_round(provider)) for _ in range(ROUNDS)]
    seconds, cpu, threads, stall = map(max, zip(*rounds, strict=True))
    return [
        Amount(f"{CALLS} async `sleep 2` at once", seconds, "s", 5, f"{cpu:.2f} s of host CPU"),
        Amount("Threads that those calls add", threads, "", 8),
        Amount("The loop's longest stall meanwhile", 1000 * stall, "ms", 250),
    ]


async def one_round(provider):
    async def watch():
        while True:
            due = time.perf_counter() + TICK
            await asyncio.sleep(TICK)
            stalls.append(time.perf_counter() - due)
            threads.append(threading.active_count())

    async with provider.async_sandbox() as box:
        await box.run("true")
        stalls, threads = [], [threading.active_count()]
        watcher = asyncio.create_task(watch())
        began, cpu = time.perf_counter(), time.process_time()
        results = await asyncio.gather(*(box.run("sleep 2") for _ in range(CALLS)))
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        watcher.cancel()
    expect([done.exit_code for done in results], [0] * CALLS)
    return seconds, cpu, max(threads) - threads[0], max(stalls)
