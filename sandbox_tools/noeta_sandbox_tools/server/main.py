"""The daemon's start and end, as PID 1 of its container."""

import asyncio
import ctypes
import gc
import logging
import os
import resource
import signal
import socket
import sys
import threading
import time

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core import kernel, unlocking
from noeta_sandbox_tools.core.background import surviving
from noeta_sandbox_tools.core.sandbox import Core
from noeta_sandbox_tools.relay import SOCKET_NAME
from noeta_sandbox_tools.server import environment, outbound
from noeta_sandbox_tools.server.app import App
from noeta_sandbox_tools.server.http import Peer
from noeta_sandbox_tools.server.listener import BACKLOG
from noeta_sandbox_tools.wire import drafts

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Above a file's chunk. Below the journal's index, whose old copies would stay on the heap.
_LARGEST_ON_HEAP = 1088 * 1024
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
# Where hosts written for the AIO Sandbox image expect the key.
_STANDALONE_KEY = "SANDBOX_API_KEY"
# Set in the sandbox's `env`. The browser inherits and obeys it too.
_DEBUG = "NOETA_DEBUG_LOG"
_TERMINATE_GRACE = 1.0
# Each running command and each kept output holds a descriptor or two.
_MIN_OPEN_FILES = 16384
# The event loop holds its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()


def run(listener: socket.socket) -> None:
    asyncio.run(_serve(listener))


async def _serve(listener: socket.socket) -> None:
    env = environment.original()
    if env.get(_DEBUG):
        logging.basicConfig()
        logging.getLogger("noeta_sandbox").setLevel(logging.DEBUG)
    config = {name: env.pop(name) for name in list(env) if name.startswith(wire.ENV_PREFIX)}
    key_hash = config.get(wire.ENV_KEY_HASH)
    if key_hash is None:
        if not env.get(_STANDALONE_KEY):
            sys.exit(f"No key is set. Start the container with -e {_STANDALONE_KEY}=<a secret>.")
        key_hash = wire.key_hash(env.pop(_STANDALONE_KEY))
    if sudoer := config.get(wire.ENV_SUDO):
        from noeta_sandbox_tools.server import sudo  # it would slow every start

        sudo.step_down(sudoer)
    env = environment.for_commands(env, may_chown=bool(sudoer))
    idle_timeout = config.get(wire.ENV_IDLE_TIMEOUT)
    core = Core(wire.STATE_DIR, env, float(idle_timeout) if idle_timeout else None)
    await outbound.of(core).resume(
        config.get(wire.ENV_PROXY, ""), config.get(wire.ENV_KEY_HASH, "")
    )
    if sudoer:
        core.lost_packages = sudo.set_up(environment.user_name(), env["HOME"])
    unlocking.lock_again()
    _harden()
    _keep_buffers()

    loop = asyncio.get_running_loop()
    if kernel.IS_GVISOR:
        _make_up_for_gvisor(core)
    threading.Thread(target=_obey_engine, args=(loop, core), daemon=True).start()
    if deadline := config.get(wire.ENV_DEADLINE):
        loop.call_later(float(deadline) - time.time(), core.presence.stop, "maximum lifetime")
    # A key that a person chose could be guessed offline from a proof.
    app = App(core, key_hash, proves_identity=wire.ENV_KEY_HASH in config)
    await loop.create_unix_server(lambda: Peer(app.serve), SOCKET_NAME, backlog=BACKLOG)
    await loop.create_server(lambda: Peer(app.serve), sock=listener, backlog=BACKLOG)
    gc.freeze()
    gc.enable()
    print(f"listening on port {listener.getsockname()[1]}", flush=True)

    print(f"stopping: {await core.presence.stopping}", flush=True)
    with surviving("closing the browser"):
        await core.browser.close()
    with surviving("ending the commands"):
        await core.processes.terminate_all(_TERMINATE_GRACE)
    await asyncio.sleep(0.01)  # for the last replies
    with surviving("removing temporary files"):
        drafts.sweep(core.scratch)
    unlocking.lock_again()
    os._exit(0)


def _harden() -> None:
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # hides our memory and environment from commands
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # under `--init` too, orphans come to us
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MIN_OPEN_FILES)), hard))


def _make_up_for_gvisor(core: Core) -> None:
    from noeta_sandbox_tools.core import memory_guard  # they would slow every start
    from noeta_sandbox_tools.server import shelter

    shelter.take()
    _tasks.add(asyncio.create_task(memory_guard.watch(core.processes)))


def _keep_buffers() -> None:
    """Every read asks for 256 KiB, which malloc would map, fault in and unmap each time."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _LARGEST_ON_HEAP)
    mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_ON_HEAP)


def _obey_engine(loop: asyncio.AbstractEventLoop, core: Core) -> None:
    """A signal from outside the container has sender 0; under `--init` it comes from PID 1."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})  # each would wake this thread
    while signal.sigwaitinfo(_STOP_SIGNALS).si_pid not in (0, os.getppid()):
        pass
    loop.call_soon_threadsafe(core.presence.stop, "asked by the engine")
