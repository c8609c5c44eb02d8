"""Reading a sandbox's files into the store."""

import tempfile
from collections import Counter
from typing import IO

from noeta_sandbox.backends.local.intake import Intake
from noeta_sandbox.backends.local.links import Links
from noeta_sandbox.backends.local.reconcile import Lifecycle
from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.calls import replies, surveys
from noeta_sandbox.errors import CheckpointError, IncompatibleSandbox
from noeta_sandbox.store import manifest, stamps, tars
from noeta_sandbox.store.artifacts import Artifacts
from noeta_sandbox.store.manifest import Manifest, Page, Root
from noeta_sandbox.store.objects import Objects
from noeta_sandbox.store.stamps import Known, Seen
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import archive, routes, survey

# A file that was gone when its turn came may only have been renamed, and a new survey finds it.
_SURVEYS = 3


class Capture:
    def __init__(self, lifecycle: Lifecycle, links: Links, artifacts: Artifacts) -> None:
        self._lifecycle = lifecycle
        self._links = links
        self._settings = lifecycle.settings
        self._artifacts = artifacts

    def of(self, sandbox_id: str, objects: Objects, *, home: bool) -> Manifest:
        """For a look at the present: it is good while `objects` is open, and leaves nothing."""
        return self._read(sandbox_id, objects, self._known(sandbox_id), home)[0]

    def kept(self, sandbox_id: str, objects: Objects, *, home: bool) -> tuple[Manifest, str]:
        """With the hash that it is stored under."""
        known = self._known(sandbox_id)
        found, seen = self._read(sandbox_id, objects, known, home)
        sha256 = self._artifacts.keep(objects, found.encoded())
        if (now := known | {root: Known(sha256, pages) for root, pages in seen.items()}) != known:
            stamps.save(self._artifacts.stamps(sandbox_id), now, objects.scratch)
        return found, sha256

    def _known(self, sandbox_id: str) -> dict[Root, Known]:
        return stamps.load(self._artifacts.stamps(sandbox_id))

    def _still_stored(
        self, sandbox_id: str, objects: Objects, root: Root, known: Known | None
    ) -> list[Seen]:
        """If the last checkpoint was deleted, the one before it still has most of its pages."""
        if known is None:
            return []
        if self._artifacts.holds(known.sha256):
            return known.pages
        for earlier in reversed(self._lifecycle.find(sandbox_id).checkpoints):
            if (earlier.home or root != "home") and self._artifacts.holds(earlier.sha256):
                with ignoring(CheckpointError):
                    stored = manifest.read(objects, earlier.sha256)
                    return known.among(set(stored.roots[root]))
        return []

    def _read(
        self, sandbox_id: str, objects: Objects, known: dict[Root, Known], home: bool
    ) -> tuple[Manifest, dict[Root, list[Seen]]]:
        surveyor = surveys.Surveyor(self._links.get(sandbox_id), self._settings.max_archive_size)
        roots: list[Root] = ["workspace", "home"] if home else ["workspace"]
        seen = {
            root: self._still_stored(sandbox_id, objects, root, known.get(root)) for root in roots
        }
        new = Counter[str]()
        try:
            for root in roots:
                for _ in range(_SURVEYS):
                    intake = Intake(surveyor, objects, root, seen[root])
                    seen[root] = intake.run()
                    new |= intake.new
                    if not intake.is_outdated:
                        break
        except IncompatibleSandbox as error:
            if home:
                raise IncompatibleSandbox(
                    "This sandbox keeps the daemon of the release that made it, which cannot put "
                    "$HOME in a checkpoint. You need a new sandbox; restore a checkpoint of this "
                    "one's /workspace there."
                ) from error
            ignored()
            return Manifest({"workspace": self._by_tar(sandbox_id, objects)}), {}
        surveyor.warn_of_torn_files()
        found = Manifest({root: [each.page for each in pages] for root, pages in seen.items()})
        if found.size > surveyor.limit:
            raise surveys.too_large(surveyor.limit, new)
        return found, seen

    def _by_tar(self, sandbox_id: str, objects: Objects) -> list[Page]:
        """From a daemon that has no surveys."""
        link, limit = self._links.get(sandbox_id), self._settings.max_archive_size
        with tempfile.TemporaryFile(dir=objects.scratch) as tar:
            replies.receive(link, routes.pack(path=wire.WORKSPACE), tar, limit)
            _check_counts(tar)
            entries = tars.take_in(objects, tar)
        manifest.check(entries)
        return manifest.write_pages(objects, entries)


def _check_counts(tar: IO[bytes]) -> None:
    """Any sandbox can pass for an old one, so a tar has the limits of a survey."""
    names = 0
    for count, (_, member) in enumerate(archive.members(tar), 1):
        names += len(member.name) + len(member.linkname)
        if count > surveys.MAX_ENTRIES or names > surveys.MAX_SURVEY_BYTES:
            raise surveys.too_many("workspace")
        if max(len(member.name), len(member.linkname)) > survey.LONGEST_PATH:
            raise surveys.invalid(f"{member.name!r:.200} is too long")
