"""What a restore or a revert changes. Any host gets the same from the same record."""

import functools
from collections.abc import Callable, Collection
from typing import NamedTuple

from noeta_sandbox.backends.local.checkpoints import Checkpoints
from noeta_sandbox.records.models import Artifact, Restoring
from noeta_sandbox.store import manifest, patches, reverting
from noeta_sandbox.store.manifest import Change, Manifest, Page, Root
from noeta_sandbox.store.objects import Objects
from noeta_sandbox.store.patches import PLACES, Changes


class Planned(NamedTuple):
    changes: Changes
    conflicts: list[str]


class Planner:
    def __init__(self, checkpoints: Checkpoints, objects: Objects) -> None:
        self.objects = objects
        self._checkpoints = checkpoints
        self._manifests: dict[str, Manifest] = {}

    def roots(self, artifact: Artifact) -> dict[Root, list[Page]]:
        if artifact.sha256 not in self._manifests:
            found = self._checkpoints.manifest_of(artifact, self.objects)
            self._manifests[artifact.sha256] = found
        return self._manifests[artifact.sha256].roots

    def plan(self, plan: Restoring, base: Artifact) -> Planned:
        """The way from `base` to what `plan` wants."""
        planned = Planned({}, [])
        for root, pages in self.roots(base).items():
            entries = functools.partial(manifest.read_pages, self.objects, pages)
            if plan.target:
                changes = manifest.changes(self.objects, pages, self.roots(plan.target)[root])
            else:
                top, stretches = f"{PLACES[root]}/", self._stretches(plan, base, root)
                spared = {path.removeprefix(top) for path in plan.spared if path.startswith(top)}
                changes, conflicts = reverting.revert(
                    entries(), stretches, self.objects.read, spared
                )
                planned.conflicts.extend(f"{PLACES[root]}/{path}" for path in conflicts)
            planned.changes[root] = patches.with_folders(changes, entries())
        return planned

    def disturbed(self, changes: Changes, base: Artifact, now: Artifact) -> set[str]:
        """The repositories that have changed since `base` in a way that `changes` does not ask."""
        paths = []
        for root, each in changes.items():
            wanted = {change.path: change.new for change in each}
            since = manifest.changes(self.objects, self.roots(base)[root], self.roots(now)[root])
            for path, old, new in since:
                is_ours = path in wanted and reverting.is_on_the_way(new, wanted[path])
                if not (is_ours or reverting.is_on_the_way(new, old) or patches.is_draft(path)):
                    paths.append(f"{PLACES[root]}/{path}")
        return units_among(paths) & units_in(changes)

    def _stretches(self, plan: Restoring, base: Artifact, root: Root) -> list[reverting.Stretch]:
        steps = [
            (self.roots(before)[root], self.roots(after)[root] if after else None)
            for before, after in plan.steps
            if all(root in self.roots(one) for one in filter(None, (before, after)))
        ]
        nexts = [*(before for before, _ in steps), self.roots(base)[root]][1:]
        between = functools.partial(manifest.changes, self.objects)
        return [
            reverting.Stretch(between(before, then), [])
            if after is None
            else reverting.Stretch(between(before, after), between(after, then))
            for (before, after), then in zip(steps, nexts, strict=True)
        ]


def units_among(paths: Collection[str]) -> set[str]:
    return set(filter(None, map(reverting.unit_of, paths)))


def units_in(changes: Changes) -> set[str]:
    return units_among([f"{PLACES[root]}/{one.path}" for root in changes for one in changes[root]])


def turned(changes: Changes, turns: Callable[[str], bool], *, alone: bool = False) -> Changes:
    """With the changes backwards whose repository `turns`, or with those `alone`."""
    result: Changes = {}
    for root, each in changes.items():
        result[root] = []
        for change in each:
            if turns(reverting.unit_of(f"{PLACES[root]}/{change.path}")):
                result[root].append(Change(change.path, change.new, change.old))
            elif not alone:
                result[root].append(change)
    return result
