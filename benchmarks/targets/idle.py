"""The engine's cgroup figures for a sandbox that has answered one command, on the default dial.

Its connection stays open. Memory is the highest of ten readings a second apart, with the page cache
charged to the sandbox: `usage_in_bytes` on cgroup v1, `memory.current` on v2. "No measurable CPU"
is taken as a thousandth of a core.
"""

import time

from benchmarks.engines import docker_provider
from benchmarks.report import MIB, Amount, expect
from noeta_sandbox.engines.docker.api import connect
from noeta_sandbox.engines.docker.containers import container_name

SECONDS = 10


def rows():
    def reading():
        time.sleep(1)
        stats = api.stats(container_name(box.id), stream=False, one_shot=True)
        return time.monotonic(), stats["cpu_stats"]["cpu_usage"]["total_usage"], stats

    with connect() as api, docker_provider() as (provider, _), provider.sandbox() as box:
        expect(box.run("echo ready").stdout, b"ready\n")
        readings = [reading() for _ in range(SECONDS + 1)]
        expect([info.state for info in provider.list()], ["running"])
    (began, used_before, _), (ended, used, _) = readings[0], readings[-1]
    expect(used_before > 0, True)  # an engine that counts nothing would look idle
    memory = max((stats["memory_stats"] for *_, stats in readings[1:]), key=lambda m: m["usage"])
    version, cache = (1, "cache") if "cache" in memory["stats"] else (2, "file")
    of_memory = f"cgroup v{version}; {memory['stats'][cache] / MIB:.1f} MiB of it is page cache"
    cpu_seconds = (used - used_before) / 1e9
    of_cpu = f"{cpu_seconds * 1000:.2f} ms in {ended - began:.0f} s"
    return [
        Amount("Idle sandbox, memory", memory["usage"] / MIB, "MiB", 20, of_memory),
        Amount("Idle sandbox, CPU", 100 * cpu_seconds / (ended - began), "%", 0.1, of_cpu),
    ]
