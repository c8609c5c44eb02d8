"""The limits that a sandbox was given, and whether the one on memory holds."""

import math
import re

from noeta_sandbox.api.sandbox import Sandbox
from noeta_sandbox.basics.debug import ignored
from noeta_sandbox.cli.trials.bench import SECONDS, Bench, NotTried, complaint, limits_of, python
from noeta_sandbox.errors import OutcomeUnknown, SandboxError, SandboxGone
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox.settings.variables import provider_name

_MIB = 1024**2
# Room for gVisor's own kernel beside the daemon.
_SMALL_MIB = 128
# A limit that does not hold lets us take twice as much and more, on a machine that others use.
_LARGEST_MIB = 512
_REMEDIES = {
    "docker": "Enable the kernel's cgroup controllers, with swap accounting. A rootless engine "
    "needs cgroup v2, with `Delegate=cpu memory pids` in systemd's user@.service. Under gVisor, "
    "run runsc without --ignore-cgroups.",
    "kubernetes": "Enable the nodes' cgroup controllers, and see that neither `pod_template` nor "
    "a webhook takes the pod's limits away.",
    "remote": "Ask the provisioner's operator to run `noeta-sandbox doctor` with its settings.",
}
# The pause lets the count out before a kill that takes the whole sandbox.
_TAKE_MEMORY = """
import sys, time
held = []
for mebibytes in range(8, int(sys.argv[1]) + 1, 8):
    held.append(b"x" * (8 << 20))
    print(mebibytes)
    time.sleep(0.005)
"""
_KILLED = 137


def limits(bench: Bench) -> str:
    """Only what the sandbox's cgroup says, and so no word of enforcement."""
    if not (seen := limits_of(bench.first)):
        raise NotTried("the image's daemon is too old to tell its limits")
    memory, cpus, pids = seen["memory"], seen["cpus"], seen["pids"]
    # Each with the most that it may be. A cluster may raise them, and limits processes elsewhere.
    shown = {"memory": (memory, math.inf), "CPU": (cpus, math.inf)}
    if provider_name() == "docker":
        asked = DockerSettings.load()
        shown = {
            "memory": (memory, asked.memory),
            "CPU": (cpus and round(cpus, 2), round(asked.cpus, 2)),
            "process": (pids, asked.pids),
        }
    if lacking := [
        name for name, (got, most) in shown.items() if got is not None and not 0 < got <= most
    ]:
        raise SandboxError(
            f"A sandbox did not get its {' or '.join(lacking)} limit. {_REMEDIES[provider_name()]}"
        )
    if memory is None or cpus is None or (pids is None and "process" in shown):
        raise NotTried("a sandbox cannot see all its limits here")
    processes = f", {pids} processes" * ("process" in shown)
    return f"a sandbox's cgroup allows {memory // _MIB} MiB, {cpus:g} CPUs{processes}"


def memory(bench: Bench) -> str:
    try:
        box = bench.new_second(memory=f"{_SMALL_MIB}m")
    except SandboxError as refusal:
        why = f" A sandbox for which doctor set `memory` to {_SMALL_MIB}m was refused: {refusal}"
        # A namespace or an operator may allow no such size.
        if provider_name() == "docker" or not (limit := _given(box := bench.first)):
            raise SandboxError(why.lstrip()) from refusal
    else:
        # A cluster may raise a limit. Docker does not, so a larger one there is not the sandbox's.
        limit = _SMALL_MIB if provider_name() == "docker" else _given(box) or _SMALL_MIB
        why = ""
    if limit > _LARGEST_MIB:
        raise NotTried(f"The sandbox's limit of {limit} MiB is too large to try.{why}")
    held, was_killed = _take(box, 2 * limit + _SMALL_MIB)
    if held > limit:
        raise SandboxError(
            f"The memory limit is not enforced: a command took {held} MiB in a sandbox of "
            f"{limit} MiB. {_REMEDIES[provider_name()]}"
        )
    if not was_killed or held < limit // 8:
        raise SandboxError(
            f"A command ended at {held} MiB, which does not show that the limit of {limit} MiB "
            "holds. See that the machine has memory free, and run this again."
        )
    return f"a command that went for more than the limit of {limit} MiB was killed"


def _given(box: Sandbox) -> int:
    """In MiB, and 0 if it has no limit or cannot tell."""
    return (((seen := limits_of(box)) and seen["memory"]) or 0) // _MIB


def _take(box: Sandbox, mebibytes: int) -> tuple[int, bool]:
    """How many MiB a command came to hold, and whether it was killed."""
    counts = bytearray()

    def note(piece: bytes) -> None:
        counts[:] = (counts + piece)[-64:]

    try:
        result = box.run(python(_TAKE_MEMORY, mebibytes), timeout=SECONDS, on_stdout=note)
    except (OutcomeUnknown, SandboxGone):  # a pod on cgroup v2 dies as a whole, and gVisor may
        ignored()
        was_killed = True
    else:
        # gVisor gives 1 for a process that the host's kernel killed. Python would have said why.
        was_killed = result.exit_code == _KILLED or (result.exit_code > 0 and not result.stderr)
        if result.exit_code and not was_killed:
            raise SandboxError(
                f"The memory limit could not be tried ({complaint(result)}). Try again with -v."
            )
    return max(map(int, re.findall(rb"(\d+)\n", counts)), default=0), was_killed
