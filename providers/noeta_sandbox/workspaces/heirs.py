"""Sandboxes that were filled from one checkpoint each hold its work. It reaches the host once."""

from pathlib import Path

from noeta_sandbox.workspaces.caches import Sides
from noeta_sandbox.workspaces.model import ABSENT, Copy, Entries, adopt
from noeta_sandbox.workspaces.store import Copied, Store


class Heirs:
    """Call each method with the heir's own base locked."""

    def __init__(self, state_dir: Path) -> None:
        #: For each family, as the base of one copy: the inherited changes that were pulled.
        self._pulled = Store(state_dir, "inherited")

    def inherit(self, copy: Copy, family: str, work: Sides) -> None:
        """`family` is the id of the first sandbox in a line of replacements."""
        base, restored = work.base, work.theirs
        changed = (p for p in base.keys() | restored.keys() if base.get(p) != restored.get(p))
        copy.inherited = {path: restored.get(path, ABSENT) for path in changed}
        copy.family = family if copy.inherited else ""
        if copy.inherited and not self._pulled.has(family):
            self._pulled.save(Copied(family, "", [Copy("", "", False, False, [])]))

    def catch_up(self, copy: Copy) -> None:
        """What another heir has brought to the host is agreed on, and no longer this one's work."""
        if not copy.inherited:
            return
        with self._pulled.locked(copy.family) as shared:
            for path, entry in shared.copies[0].base.items() if shared else ():
                if copy.inherited.get(path) == entry:
                    adopt(copy.base, path, copy.inherited.pop(path))

    def share(self, copy: Copy, before: Entries) -> None:
        """After a pull that began with the base `before`."""
        moved = [path for path in copy.inherited if copy.base.get(path) != before.get(path)]
        if not moved:
            return
        with self._pulled.locked(copy.family) as shared:
            pulled = {path: copy.inherited.pop(path) for path in moved}
            if shared:
                shared.copies[0].base |= pulled
                self._pulled.save(shared)

    def sweep(self, long_ago: float) -> None:
        for family in self._pulled.unvisited_since(long_ago):
            self._pulled.remove(family)
