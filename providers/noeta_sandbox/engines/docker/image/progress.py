"""What a pull or a build tells the user while it runs."""

import logging
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from noeta_sandbox.basics import text
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.waiting import Loop

_log = logging.getLogger("noeta_sandbox")
_TICK_SECONDS = 0.5
# In a pipe, lines come after 30 seconds, 2, 8 and 32 minutes: few, however slow the machine.
_FIRST_LINE_SECONDS, _SLOWING = 30, 4
_ERASE = "\r\x1b[K"

_ANNOUNCED = ("Pulling fs layer", "Waiting", "Downloading")
_READY = ("Pull complete", "Already exists")
# As Docker and Podman say it.
_STEP = re.compile(r"(?:\[\d+/\d+\] )?(?:Step|STEP) (\d+)/(\d+) ?: (.*)")
_ACTIVITIES = {
    "apt-get install": "installing Debian's packages",
    "pip install": "installing Python packages",
    "browser_bundle": "packing the browser",
    "bundle.py /opt": "packing the daemon",
    "COPY ": "copying files",
}


def say(message: str) -> None:
    text.say(text.printable(message))


class Meter:
    """Shows `state()` and the time on stderr: on a terminal as one line that is written over.

    It has a thread of its own, since a step can be silent for minutes.
    """

    def __init__(
        self, state: Callable[[], str], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._state = state
        self._clock = clock
        self._began = clock()
        self._next_line = _FIRST_LINE_SECONDS
        self._loop = Loop("noeta-progress")
        self._has_drawn = False

    def __enter__(self) -> Self:
        self._loop.start(self._run)
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.stop()
        if self._has_drawn:
            with ignoring(OSError, ValueError):
                print(_ERASE, end="", file=sys.stderr, flush=True)

    @property
    def elapsed(self) -> str:
        minutes, seconds = divmod(int(self._clock() - self._began), 60)
        return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"

    def tick(self) -> None:
        line = f"[{self.elapsed}] {self._state()}"
        if columns := _columns():
            self._has_drawn = True
            # Cut to fit: a line that wraps cannot be written over.
            fitted = text.printable(f"noeta-sandbox: {line}")[: columns - 1]
            print(_ERASE + fitted, end="", file=sys.stderr, flush=True)
        elif self._clock() - self._began >= self._next_line:
            self._next_line *= _SLOWING
            say(line)

    def _run(self, stop: threading.Event) -> None:
        with ignoring(OSError, ValueError):  # stderr is closed
            while not stop.wait(_TICK_SECONDS):
                self.tick()


def _columns() -> int:
    """0 where a line cannot be written over, as between the lines of the debug log."""
    if not (sys.stderr and sys.stderr.isatty()) or os.environ.get("TERM", "dumb") == "dumb":
        return 0
    if _log.isEnabledFor(logging.DEBUG):
        return 0
    return os.get_terminal_size(sys.stderr.fileno()).columns or 80


class BuildProgress:
    """Sums up the builder's output."""

    def __init__(self) -> None:
        self.summary = "starting"

    def update(self, line: str) -> None:
        if step := _STEP.match(line):
            doing = next((said for sign, said in _ACTIVITIES.items() if sign in step[3]), None)
            self.summary = f"step {step[1]} of {step[2]}, {doing or 'setting up'}"


class PullProgress:
    """Sums up the engine's events, which come many times a second for each layer."""

    def __init__(self) -> None:
        self._layers: set[str] = set()
        self._ready: set[str] = set()
        self._sizes: dict[str, int] = {}
        self._received: dict[str, int] = {}
        self.summary = self._sum_up()

    def update(self, event: dict[str, Any]) -> None:
        layer, status = event.get("id", ""), event.get("status", "")
        if status in _ANNOUNCED or status in _READY:
            self._layers.add(layer)
        if status in _READY:
            self._ready.add(layer)
        if status == "Downloading":
            detail = event.get("progressDetail") or {}
            self._received[layer] = detail.get("current", 0)
            self._sizes[layer] = max(detail.get("total", 0), self._received[layer])
        elif status == "Download complete" and layer in self._sizes:
            self._received[layer] = self._sizes[layer]
        self.summary = self._sum_up()

    def _sum_up(self) -> str:
        amount = _mebibytes(self._received)
        # The engine tells a layer's size only once it has begun to download it.
        if self._layers - self._ready and self._layers <= self._ready | self._sizes.keys():
            amount += f" of {_mebibytes(self._sizes)}"
        return f"{len(self._ready)} of {len(self._layers)} layers, {amount} MiB"


def _mebibytes(by_layer: dict[str, int]) -> str:
    return f"{sum(by_layer.values()) / 1024**2:.1f}"
