"""`files.upload` and `files.download` of random bytes, against the `docker cp` command.

Both use a container's own layer, with a `sync` before each copy and a SHA-256 check after it. Extra
memory is a process's resident high-water mark after all copies, less its size before the first.
"""

import hashlib
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.engines import docker_provider
from benchmarks.floors import bare_container, docker_exec
from benchmarks.report import MIB, Amount, Ratio, Unmeasured, expect, interleaved, timed
from benchmarks.usage import NO_PROC, Process, daemon_of
from noeta_sandbox.engines.docker.api import connect
from noeta_sandbox.engines.docker.containers import container_name

ROUNDS, SIZE_MIB = 5, 256
INSIDE = "/workspace/large"


def rows():
    with (
        tempfile.TemporaryDirectory() as folder,
        connect() as api,
        bare_container(api) as (bare, _),
        docker_provider() as (provider, _),
        provider.sandbox() as box,
    ):
        source = Path(folder, "source")
        with source.open("wb") as file:
            file.writelines(os.urandom(MIB) for _ in range(SIZE_MIB))
        contender = partial(round_trip, api, source, sha256(source))
        box.run("true")
        daemon = daemon_of(api, box.id)
        sides = {"the host": Process(), "the daemon": daemon} if daemon else {}
        before = {side: process.memory() for side, process in sides.items()}
        took = interleaved(
            ROUNDS,
            partial(
                contender, "ours", container_name(box.id), box.files.upload, box.files.download
            ),
            partial(
                contender,
                "docker",
                bare,
                lambda local, path: docker_cp(local, f"{bare}:{path}"),
                lambda path, local: docker_cp(f"{bare}:{path}", local),
            ),
        )
        extra = {side: process.peak_memory() - before[side] for side, process in sides.items()}
    measure = f"A {SIZE_MIB} MiB file"
    times = [
        Ratio(f"{measure} {way}", took["ours", way], "`docker cp`", took["docker", way], 1)
        for way in ("in", "out")
    ]
    memory = [
        Amount(f"{measure}, extra memory of {side}", mib, "MiB", 64, f"over {before[side]:.0f} MiB")
        for side, mib in extra.items()
    ]
    return times + (memory or [Unmeasured(f"{measure}, extra memory", NO_PROC)])


def round_trip(api, source, digest, name, container, copy_in, copy_out):
    returned = source.with_name("returned")
    os.sync()
    inward = timed(copy_in, source, INSIDE)
    os.sync()
    outward = timed(copy_out, INSIDE, returned)
    found = docker_exec(api, container, ["sh", "-c", f"sha256sum <{INSIDE} && rm -f {INSIDE}"])
    expect(found, (0, f"{digest}  -\n".encode()))
    expect(sha256(returned), digest)
    returned.unlink()
    return {(name, "in"): inward, (name, "out"): outward}


def docker_cp(source, target):
    subprocess.run(["docker", "cp", source, target], check=True, capture_output=True)


def sha256(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
