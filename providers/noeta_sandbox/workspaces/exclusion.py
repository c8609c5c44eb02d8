"""Which paths of a folder its `exclude` patterns keep on the host."""

import os
import stat
from collections.abc import Sequence

from pathspec import GitIgnoreSpec

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.workspaces.model import Copy


class Exclusion:
    """Judges one path. All below an excluded folder is excluded too, so callers go top down."""

    def __init__(self, root: str, patterns: Sequence[str]) -> None:
        self._root = root
        self._files = GitIgnoreSpec.from_lines(patterns)
        # Asked about `a/`, the library takes `a/**` to match the folder itself, and git does not.
        self._folders = GitIgnoreSpec.from_lines(p.rstrip().removesuffix("/") for p in patterns)

    def covers(self, path: str, *, is_folder: bool = False) -> bool:
        """A path counts as a folder too if it is one on the host."""
        if not self._files.patterns or "/.git/" in f"/{path}":  # `logs` must not gut a repository
            return False
        as_file, as_folder = self._files.match_file(path), self._folders.match_file(path)
        if as_file == as_folder:
            return as_file
        with ignoring(OSError):
            here = stat.S_ISDIR(os.lstat(f"{self._root}/{path}").st_mode)
            return (as_folder if here else as_file) or (is_folder and as_folder)
        return as_folder if is_folder else as_file


class LeftOut(frozenset[str]):
    """What a walk of the host's folder passes over: other mounts, and what is excluded."""

    _exclusion: Exclusion

    @staticmethod
    def of(copy: Copy) -> "LeftOut":
        left_out = LeftOut(copy.covered)
        left_out._exclusion = Exclusion(copy.source, copy.exclude)
        return left_out

    def __contains__(self, path: object) -> bool:
        return super().__contains__(path) or self._exclusion.covers(str(path))
