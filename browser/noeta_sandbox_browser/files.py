"""Files that pass between pages and the workspace."""

import asyncio
import itertools
import re
import shutil
from pathlib import Path

from playwright.async_api import Download, Error

from .errors import BrowserError
from .notes import Notes
from .text import one_line, quote


def upload_paths(workspace: Path, text: str, *, multiple: bool) -> list[str]:
    """The workspace files that `text` names, one a line."""
    names = [line.strip() for line in text.splitlines() if line.strip()]
    if not names or (len(names) > 1 and not multiple):
        raise BrowserError("Type the path of one workspace file into this file input.")
    paths = [(workspace / name).resolve() for name in names]
    for name, path in zip(names, paths, strict=True):
        if not path.is_relative_to(workspace):
            raise BrowserError(f"{quote(name)} is outside the workspace. Copy it to {workspace}.")
        if not path.is_file():
            raise BrowserError(f"There is no file {quote(name)} in {workspace}.")
    return [str(path) for path in paths]


class Downloads:
    def __init__(self, workspace: Path, notes: Notes) -> None:
        self._folder = workspace / "downloads"
        self._notes = notes
        self.started = 0
        self.running = 0

    async def save(self, download: Download) -> None:
        self.started += 1
        self.running += 1
        try:
            source = await download.path()
            path = await asyncio.to_thread(self._store, source, download.suggested_filename)
            hint = " The browser cannot show a PDF; read the file." if path.suffix == ".pdf" else ""
            self._notes.add(f"Downloaded to {path} ({path.stat().st_size} bytes).{hint}")
        except (Error, OSError) as error:
            name = quote(download.suggested_filename)
            self._notes.add(f"The download of {name} failed: {one_line(str(error))}")
        finally:
            self.running -= 1

    def _store(self, source: Path, suggested_name: str) -> Path:
        name = Path(re.sub(r"[^\w.-]+", "_", suggested_name).strip("._-") or "download")
        self._folder.mkdir(exist_ok=True)
        # 50 characters fit a file name's 255 bytes in any script.
        stem, suffix = name.stem[:50], name.suffix[:10]
        candidates = (
            self._folder / f"{stem}{f'-{n}' if n else ''}{suffix}" for n in itertools.count()
        )
        # From another disk a move is a copy, and half of one must not bear the file's name.
        partial = self._folder / f"{source.name}.part"
        try:
            shutil.move(source, partial)
            path = next(path for path in candidates if not path.exists() and not path.is_symlink())
            partial.rename(path)
        finally:
            partial.unlink(missing_ok=True)
        return path
