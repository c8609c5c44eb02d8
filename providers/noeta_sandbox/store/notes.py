"""When a manifest or a tar that no record names may go. Losing a note only keeps it longer."""

import math
import os
import time
from collections.abc import Iterable
from pathlib import Path

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.units import format_duration
from noeta_sandbox.store.disk import names_in
from noeta_sandbox.views import UNNAMED, Reaped

_LET_GO, _UNTIL = ".let-go", ".until"


class Notes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def noted(self) -> set[str]:
        return {name.partition(".")[0] for name in names_in(self._folder)}

    def let_go(self, hashes: Iterable[str]) -> None:
        for sha256 in hashes:
            (self._folder / f"{sha256}{_LET_GO}").touch(mode=0o600)

    def set_aside(self, sha256: str, retain: float, scratch: Path) -> None:
        # Under its name only with its time set: the time of its making would mean "now".
        (new := scratch / sha256).touch(mode=0o600)
        os.utime(new, (until := math.ceil(time.time() + retain), until))
        new.replace(self._folder / f"{sha256}{_UNTIL}")

    def forget(self, sha256: str) -> None:
        for ending in (_LET_GO, _UNTIL):
            (self._folder / f"{sha256}{ending}").unlink(missing_ok=True)

    def verdict(self, path: Path, retain: float | None) -> Reaped | None:
        """For a file that no record names. With no `retain` it goes now."""
        if (self._folder / f"{path.name}{_LET_GO}").exists():
            return Reaped(str(path), "swept", "its checkpoint was deleted")
        if retain is None:
            return Reaped(str(path), "swept", UNNAMED)
        with ignoring(FileNotFoundError):
            until = (self._folder / f"{path.name}{_UNTIL}").stat().st_mtime
            return Reaped(str(path), "swept", UNNAMED) if until <= time.time() else None
        kept = format_duration(retain)
        return Reaped(str(path), "set aside", f"{UNNAMED}, so it is kept for {kept}")
