import contextlib
import time
from typing import NamedTuple

import noeta_sandbox
from tests.support.images import USERS_IMAGES

ALL_SITES = ["docker", "kubernetes", "remote"]
# An engine, and one of the images in `support/images.py`.
OWN_IMAGE_SITES = [
    f"{engine}+{image}" for engine in ("docker", "kubernetes") for image in USERS_IMAGES
]


@contextlib.contextmanager
def cleaned_up(kind, **common):
    """Yields a maker of providers, and afterwards destroys all that their ledger holds."""
    try:
        with contextlib.ExitStack() as stack:
            yield lambda **settings: stack.enter_context(kind(**common | settings))
    finally:
        with kind(**common) as provider:
            for sandbox in provider.list():
                provider.destroy(sandbox.sandbox_id)


def state_of(provider, sandbox_id):
    return {info.sandbox_id: info.state for info in provider.list()}.get(sandbox_id)


def eventually(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.05)
    return result


class Site(NamedTuple):
    """Enough for another process to make the same provider."""

    kind: str
    settings: dict

    def provider(self, **more):
        return getattr(noeta_sandbox, self.kind)(**self.settings | more)
