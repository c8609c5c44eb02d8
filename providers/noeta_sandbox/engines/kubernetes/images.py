"""Where the daemon comes from. A cluster's images cannot be inspected, so names decide."""

import re

from noeta_sandbox.engines.image_context import default_tag
from noeta_sandbox.settings.kubernetes import KubernetesSettings

_OUR_NAME = re.compile(r"(.*/)?noeta-sandbox([:@][^/]*)?")


class Images:
    def __init__(self, settings: KubernetesSettings) -> None:
        self._settings = settings
        #: Images to try with a daemon of their own, since ours could not be pulled.
        self.built_on_ours: set[str] = set()

    @property
    def ours(self) -> str:
        named = self._settings.image if _OUR_NAME.fullmatch(self._settings.image) else ""
        return self._settings.daemon_image or named or default_tag()

    def to_inject(self, image: str) -> str:
        """The image from which `image` gets its daemon, or nothing if it has its own."""
        has_one = image == self.ours or image in self.built_on_ours or _OUR_NAME.fullmatch(image)
        return "" if has_one else self.ours
