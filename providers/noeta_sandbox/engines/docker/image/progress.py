"""What a pull or a build tells the user while it runs."""

import sys
import time
from collections.abc import Callable
from typing import Any

from noeta_sandbox.basics.text import printable

# Whole lines at this pace suit a terminal and a log file alike.
_SECONDS_BETWEEN_LINES = 3
_ANNOUNCED = ("Pulling fs layer", "Waiting", "Downloading")
_READY = ("Pull complete", "Already exists")


def say(message: str) -> None:
    print(f"noeta-sandbox: {printable(message)}", file=sys.stderr, flush=True)


class PullProgress:
    """Sums up the engine's events, which come many times a second for each layer."""

    def __init__(self, name: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._name = name
        self._clock = clock
        self._last_line = clock()
        self._layers: set[str] = set()
        self._ready: set[str] = set()
        self._sizes: dict[str, int] = {}
        self._received: dict[str, int] = {}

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
        if self._layers and self._clock() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = self._clock()
            say(f"pulling {self._name}: {self._summary()}")

    def finish(self) -> None:
        say(f"pulled {self._name}: {self._summary()}")

    def _summary(self) -> str:
        amount = _mebibytes(self._received)
        # The engine tells a layer's size only once it has begun to download it.
        if self._layers - self._ready and self._layers <= self._ready | self._sizes.keys():
            amount += f" of {_mebibytes(self._sizes)}"
        return f"{len(self._ready)} of {len(self._layers)} layers, {amount} MiB"


def _mebibytes(by_layer: dict[str, int]) -> str:
    return f"{sum(by_layer.values()) / 1024**2:.1f}"
