"""Reading a sandbox's files into the store."""

import tempfile

from noeta_sandbox.backends.local.links import Links
from noeta_sandbox.calls import replies
from noeta_sandbox.settings import Settings
from noeta_sandbox.store import manifest, tars
from noeta_sandbox.store.manifest import Manifest
from noeta_sandbox.store.objects import Objects
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import routes


class Capture:
    def __init__(self, links: Links, settings: Settings) -> None:
        self._links = links
        self._settings = settings

    def of(self, sandbox_id: str, objects: Objects, *, home: bool) -> Manifest:
        found, limit = Manifest({}), self._settings.max_archive_size
        roots: dict[manifest.Root, str] = {"workspace": wire.WORKSPACE, "home": "~"}
        for root in list(roots)[: 1 + home]:
            with tempfile.TemporaryFile() as tar:
                request = routes.pack(path=roots[root])
                replies.receive(self._links.get(sandbox_id), request, tar, limit)
                found.roots[root] = manifest.write_pages(objects, tars.take_in(objects, tar))
        return found
