"""`bash -c true`, going round all the live sandboxes of one provider.

The few are measured before the others start and again after those are destroyed, so that drift
falls on both sides. Threads and descriptors are counted over what the host had with no sandbox.
Linear is ten times what the few added, and at least ten.
"""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.engines import docker_provider
from benchmarks.report import Amount, Ratio, Unmeasured, expect
from benchmarks.usage import Process
from noeta_sandbox import Sandbox
from tests.support.stock import spec

FEW, MANY, CALLS = 10, 100, 1000
WORKERS = 4
# The engine goes on working for a while after many starts or removals.
QUIET_SECONDS = 3


def rows():
    def start(number):
        return Sandbox(provider.allocate(f"task-{number}", spec()))

    def latencies(boxes, calls):
        for box in boxes:
            expect(box.run("echo ready").stdout, b"ready\n")
        expect([info.state for info in provider.list()], ["running"] * len(boxes))
        time.sleep(QUIET_SECONDS)
        return [one_call(boxes[n % len(boxes)]) for n in range(calls)]

    with docker_provider() as (provider, _):
        held = {0: holdings()}
        few = in_parallel(start, range(FEW))
        with_few = latencies(few, CALLS // 2)
        held[FEW] = holdings()
        others = in_parallel(start, range(FEW, MANY))
        with_many = latencies(few + others, CALLS)
        held[MANY] = holdings()
        in_parallel(provider.destroy, [box.id for box in others])
        with_few += latencies(few, CALLS // 2)
    measure = f"{MANY} live sandboxes"
    counts = [growth(f"{measure}, host {kind} added", kind, held) for kind in held[0]]
    return [
        Ratio(f"{measure}, one call", with_many, f"{FEW} live sandboxes", with_few, 1.2),
        *(counts or [Unmeasured(f"{measure}, threads and descriptors", "needs Linux")]),
    ]


def one_call(box):
    began = time.perf_counter()
    done = box.run("true")
    took = time.perf_counter() - began
    expect(done.exit_code, 0)
    return took


def holdings():
    try:
        return {"threads": Process().threads(), "descriptors": Process().descriptors()}
    except FileNotFoundError:
        return {}


def growth(measure, kind, held):
    none, few, many = (held[size][kind] for size in (0, FEW, MANY))
    detail = f"{none} with none, {few} with {FEW}, {many} with {MANY}"
    return Amount(measure, many - none, "", max(few - none, 1) * MANY / FEW, detail)


def in_parallel(function, items):
    with ThreadPoolExecutor(WORKERS) as workers:
        return list(workers.map(function, items))
