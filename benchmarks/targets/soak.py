"""Commands with checked output in one sandbox, while others are allocated, used and destroyed.

One command in ten takes the stock path. Growth is counted from when the daemon's journal has
wrapped, long after its kept results have reached their bound, and the targets are the tolerances.
The ledger keeps history for 30 days by design, so this sets `keep_history=0` and reaps before each
reading. Disk is the container's layer or `state_dir`, and unlinked files that are still open.
The command log is left out of that, and held to its own limit.
"""

import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.engines import docker_provider
from benchmarks.report import MIB, Amount, Unmeasured, expect
from benchmarks.usage import NO_PROC, Process, daemon_of
from noeta_sandbox import Sandbox
from noeta_sandbox.engines.docker.api import connect
from noeta_sandbox.engines.docker.containers import LEDGER_LABEL, container_name
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.journal import SLOTS
from noeta_sandbox_tools.core.log_files import FILE_SIZE
from tests.support.stock import allocate

CYCLES, COMMANDS_PER_CYCLE, STOCK_EVERY = 200, 250, 10
WARM_UP_CYCLES = SLOTS // COMMANDS_PER_CYCLE + 1
# Results younger than five seconds may exceed the daemon's bound, by more the faster it ran.
SETTLE_SECONDS = 6
# Each is below what one descriptor a cycle, or 100 bytes a command, would add up to.
TOLERANCES = {"memory": (3, "MiB"), "descriptors": (4, ""), "disk": (0.25, "MiB")}


def rows():
    failures = []

    def attempt(work, number):
        try:
            work(number)
        except Exception as error:
            failures.append(error)
            print(f"{work.__name__} {number} failed: {error!r}", file=sys.stderr)

    def command(number):
        script = f"echo {number}"
        done = box.run(script) if number % STOCK_EVERY else stock.run(script)
        code = done.exit_code if number % STOCK_EVERY else done.returncode
        expect((code, done.stdout), (0, b"%d\n" % number))

    def cycle(number):
        with provider.sandbox() as brief:
            expect(brief.run(f"echo {number}").stdout, b"%d\n" % number)

    def soak(cycles):
        for number in cycles:
            beside = worker.submit(attempt, cycle, number)
            for offset in range(COMMANDS_PER_CYCLE):
                attempt(command, number * COMMANDS_PER_CYCLE + offset)
            beside.result()
        time.sleep(SETTLE_SECONDS)
        command(0)  # the daemon drops results only when it records another
        provider.reap()
        gc.collect()
        return holdings(api, box.id, state, log_size(box))

    with (
        connect() as api,
        docker_provider(keep_history=0) as (provider, state),
        ThreadPoolExecutor(1) as worker,
    ):
        stock = allocate(provider)
        box = Sandbox(stock.handle)
        first = api.inspect_container(container_name(box.id))
        early = soak(range(WARM_UP_CYCLES))
        late = soak(range(WARM_UP_CYCLES, CYCLES))
        logged = log_size(box) / MIB
        # A daemon that had restarted would look flat.
        expect(api.inspect_container(first["Id"])["State"]["Pid"], first["State"]["Pid"])
        ledger = f"{LEDGER_LABEL}={first['Config']['Labels'][LEDGER_LABEL]}"
        left = len(api.containers(all=True, filters={"label": ledger})) - 1
    done = f"{CYCLES * COMMANDS_PER_CYCLE:,} commands, {CYCLES} cycles, {left} containers left"
    growths = [growth(*key, early[key], late[key]) for key in late]
    return [
        Amount("Soak, failures", len(failures) + left, "", 0, done),
        Amount("Soak, the command log", logged, "MiB", 2 * FILE_SIZE / MIB),
        *(growths or [Unmeasured("Soak, growth", NO_PROC)]),
    ]


def log_size(box):
    return int(box.run(f"cat {wire.STATE_DIR}/commands* | wc -c").stdout)


def holdings(api, sandbox_id, state, logged):
    if not (daemon := daemon_of(api, sandbox_id)):
        return {}
    (container,) = api.containers(size=True, filters={"name": container_name(sandbox_id)})
    stored = sum(path.stat().st_size for path in state.rglob("*"))
    sides = {"daemon": (daemon, container["SizeRw"] - logged), "host": (Process(), stored)}
    found = {}
    for side, (process, files) in sides.items():
        found[side, "memory"] = process.memory()
        found[side, "descriptors"] = process.descriptors()
        found[side, "disk"] = (files + process.unlinked_bytes()) / MIB
    return found


def growth(side, kind, early, late):
    tolerance, unit = TOLERANCES[kind]
    detail = f"from {round(early, 2):g} to {round(late, 2):g} {unit}".strip()
    return Amount(f"Soak, growth of the {side}'s {kind}", late - early, unit, tolerance, detail)
