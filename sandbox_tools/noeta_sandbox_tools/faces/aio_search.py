"""Listing and searching files, as AIO Sandbox's client asks for it."""

import asyncio
import binascii
import collections
import fnmatch
import json
import os
import stat
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, NamedTuple

from noeta_sandbox_tools.core import files, search
from noeta_sandbox_tools.core.background import Turns
from noeta_sandbox_tools.core.commands import Command
from noeta_sandbox_tools.core.output import Output
from noeta_sandbox_tools.faces import large_json
from noeta_sandbox_tools.faces.aio_shell import explaining, iso_time
from noeta_sandbox_tools.faces.face import Face, serves
from noeta_sandbox_tools.server.http import Request, Response
from noeta_sandbox_tools.wire import aio, stock_reply
from noeta_sandbox_tools.wire.debug import ignoring
from noeta_sandbox_tools.wire.shapes import encoded

# What is sorted or counted is held whole, and must fit the smallest sandbox.
_MAX_HELD = 8 * 1024**2
_PER_ENTRY = 250
_MAX_REPORT = 64 * 1024**2
_MAX_EVENT = 2 * 1024**2
_SEARCH_SECONDS = 50
_NARROW = "Narrow the pattern or the folder"


class _Found(NamedTuple):
    path: str
    mode: int
    size: int
    modified: float


_ORDERS: dict[str, Callable[[_Found], Any]] = {
    "path": lambda one: one.path,
    "name": lambda one: (os.path.basename(one.path), one.path),
    "size": lambda one: (one.size, one.path),
    "modified": lambda one: (one.modified, one.path),
    "type": lambda one: (not stat.S_ISDIR(one.mode), os.path.splitext(one.path)[1], one.path),
}


class SearchFace(Face):
    @serves(aio.list_path)
    @explaining
    async def _list(
        self,
        request: Request,
        *,
        path: str,
        recursive: bool = False,
        show_hidden: bool = True,
        file_types: list[str] | None = None,
        max_depth: int | None = None,
        include_size: bool = True,
        include_permissions: bool = False,
        sort_by: str = "name",
        sort_desc: bool = False,
    ) -> Response:
        def is_wanted(one: _Found) -> bool:
            return not file_types or stat.S_ISDIR(one.mode) or one.path.endswith(tuple(file_types))

        def describe(one: _Found) -> dict[str, Any]:
            rights = f"{stat.S_IMODE(one.mode):03o}" if include_permissions else None
            extension = None if stat.S_ISDIR(one.mode) else os.path.splitext(one.path)[1] or None
            return _described(one, include_size) | {"permissions": rights, "extension": extension}

        base = self._folder(path)
        depth = (max_depth or 256) if recursive else 1
        found = await _collect(_below(base, min(depth, 256), show_hidden), is_wanted)
        found.sort(key=_ORDERS[sort_by], reverse=sort_desc)
        folders = sum(stat.S_ISDIR(one.mode) for one in found)
        counts = {"directory_count": folders, "file_count": len(found) - folders}
        about = {"path": base, "total_count": len(found), **counts}
        return await _listing(about, "files", map(describe, found))

    @serves(aio.find_files)
    @explaining
    async def _find(self, request: Request, *, path: str, glob: str) -> Response:
        base = self._folder(path)
        paths = search.Pattern(f"**/{glob}").matches(base)
        found = await _collect(paths, lambda one: one.path != base)
        return await _listing({"path": base}, "files", sorted(one.path for one in found))

    @serves(aio.glob_files)
    @explaining
    async def _glob(
        self,
        request: Request,
        *,
        path: str,
        pattern: str,
        exclude: list[str] | None = None,
        include_hidden: bool = False,
        files_only: bool = True,
        include_metadata: bool = True,
        max_results: int = 5000,
        sort_by: str = "path",
        sort_desc: bool = False,
    ) -> Response:
        def is_wanted(one: _Found) -> bool:
            parts = (relative := os.path.relpath(one.path, base)).split("/")
            names = [relative, *parts]
            return not (
                (files_only and stat.S_ISDIR(one.mode))
                or (not include_hidden and any(part.startswith(".") for part in parts))
                or any(fnmatch.filter(names, unwanted) for unwanted in exclude or ())
            )

        def describe(one: _Found) -> dict[str, Any]:
            whole = _described(one, include_metadata)
            return whole if include_metadata else whole | {"modified_time": None}

        base = self._folder(path)
        # By the rules of `pathlib`, a last `**` would match only folders.
        whole = f"{pattern}/*" if pattern.split("/")[-1] == "**" else pattern
        found = await _collect(search.Pattern(whole).matches(base), is_wanted)
        found.sort(key=_ORDERS[sort_by], reverse=sort_desc)
        about = {"path": base, "pattern": pattern, "total_count": len(found)}
        about["truncated"] = len(found) > max_results
        return await _listing(about, "files", map(describe, found[:max_results]))

    @serves(aio.search)
    @explaining
    async def _search(self, request: Request, *, file: str, regex: str) -> Response:
        """Its lines count from 0, as those of `read_file` do."""
        files.open_regular(path := self.core.locate(file)).close()
        lines, numbers, held = [], [], 0
        async for kind, data in self._ripgrep(["--text"], regex, path):
            if kind == "match":
                lines.append(_text(data["lines"]).rstrip("\r\n"))
                numbers.append(data["line_number"] - 1)
                held = _holding(held, lines[-1])
        return await _listing({"file": path, "line_numbers": numbers}, "matches", lines)

    @serves(aio.grep)
    @explaining
    async def _grep(
        self,
        request: Request,
        *,
        path: str,
        pattern: str,
        include: list[str] | None = None,
        exclude: list[str] | None = None,
        case_insensitive: bool = False,
        fixed_strings: bool = False,
        context_before: int = 0,
        context_after: int = 0,
        max_results: int = 500,
        max_file_size: str = "",
        multiline: bool = False,
        offset: int = 0,
        type: str = "",
        recursive: bool = True,
    ) -> Response:
        os.stat(base := self.core.locate(path))
        flags = [f"--before-context={context_before}", f"--after-context={context_after}"]
        flags += [f"--glob={one}" for one in include or ()]
        flags += [f"--glob=!{one}" for one in exclude or ()]
        flags += ["--ignore-case"] * case_insensitive + ["--fixed-strings"] * fixed_strings
        flags += ["--multiline", "--multiline-dotall"] * multiline
        flags += [f"--max-filesize={max_file_size}"] * bool(max_file_size)
        flags += [f"--type={type}"] * bool(type) + ["--max-depth=1"] * (not recursive)
        matches: list[dict[str, Any]] = []
        earlier: collections.deque[str] = collections.deque(maxlen=context_before)
        unfinished: list[list[str]] = []
        about: dict[str, Any] = {"path": base, "pattern": pattern, "truncated": False}
        seen = held = 0
        async for kind, data in self._ripgrep(flags, pattern, base):
            if kind == "begin":
                earlier.clear()
                unfinished.clear()
            elif kind in ("match", "context"):
                line = _text(data["lines"]).rstrip("\r\n")
                unfinished = [after for after in unfinished if len(after) < context_after]
                for after in unfinished:
                    after.append(line)
                    held = _holding(held, line)
                if kind == "match" and (seen := seen + 1) > offset:
                    if len(matches) >= max_results:
                        about["truncated"] = True
                        if not unfinished:
                            break
                    else:
                        unfinished.append([])
                        place = {"file": _text(data["path"]), "line_number": data["line_number"]}
                        around = {"context_before": list(earlier), "context_after": unfinished[-1]}
                        matches.append(place | {"line_content": line} | around)
                        held = _holding(held, "".join([line, *earlier]))
                earlier.append(line)
        about["match_count"] = len(matches)
        about["files_matched"] = len({match["file"] for match in matches})
        return await _listing(about, "matches", matches)

    async def _ripgrep(
        self, flags: list[str], pattern: str, path: str
    ) -> AsyncIterator[tuple[str, Any]]:
        """In a process, as a pattern can take for ever. Sorted, so that pages follow each other."""
        report, errors = Output(_MAX_REPORT, self.core.scratch), Output(4096, self.core.scratch)
        fixed = ["rg", "--no-config", "--json", "--engine=auto", "--sort=path", "--no-messages"]
        run = Command(
            self.core.processes,
            [*fixed, *flags, f"--regexp={pattern}", "--", path],
            env=self.core.env,
            cwd=path if os.path.isdir(path) else "/",
            timeout=_SEARCH_SECONDS,
            outputs=[report, errors],
            is_parsed=lambda: True,
        )
        await asyncio.shield(run.finished)
        if run.timed_out or report.start:
            raise ValueError(f"The search takes too long, or finds too much. {_NARROW}.")
        if run.exit_code > 1 and errors.end:
            raise ValueError(errors.read(errors.start, 4096).decode(errors="replace").strip())
        rest, turns = b"", Turns()
        for position in range(0, report.end, large_json.CHUNK):
            *lines, rest = (rest + report.read(position, large_json.CHUNK)).split(b"\n")
            if len(rest) > _MAX_EVENT:
                raise ValueError(f"A line that matches is too long. {_NARROW}.")
            for event in map(json.loads, lines):
                yield event["type"], event["data"]
            await turns.share()

    def _folder(self, path: str) -> str:
        os.scandir(folder := self.core.locate(path)).close()
        return os.path.abspath(folder)


def _below(folder: str, depth: int, with_hidden: bool) -> Iterator[str]:
    with ignoring(OSError), os.scandir(folder) as listing:
        for entry in listing:
            if with_hidden or not entry.name.startswith("."):
                yield entry.path
                if depth > 1 and entry.is_dir(follow_symlinks=False):
                    yield from _below(entry.path, depth - 1, with_hidden)


async def _collect(paths: Iterable[str | None], keep: Callable[[_Found], bool]) -> list[_Found]:
    found, held, turns = [], 0, Turns()
    for path in paths:
        with ignoring(OSError):
            if path:
                status = os.stat(path, follow_symlinks=os.path.exists(path))
                if keep(one := _Found(path, status.st_mode, status.st_size, status.st_mtime)):
                    found.append(one)
                    held = _holding(held, path)
        await turns.share()
    return found


def _holding(held: int, text: str) -> int:
    if (held := held + len(text) + _PER_ENTRY) > _MAX_HELD:
        raise ValueError(f"There are too many results for one reply. {_NARROW}.")
    return held


def _described(one: _Found, with_size: bool) -> dict[str, Any]:
    is_folder = stat.S_ISDIR(one.mode)
    return {
        "path": one.path,
        "name": os.path.basename(one.path),
        "is_directory": is_folder,
        "size": one.size if with_size and not is_folder else None,
        "modified_time": iso_time(one.modified),
    }


def _text(field: dict[str, str]) -> str:
    """Ripgrep gives base64 for what is not UTF-8."""
    if "text" in field:
        return field["text"]
    return binascii.a2b_base64(field["bytes"]).decode(errors="replace")


async def _listing(about: dict[str, Any], field: str, values: Iterable[object]) -> Response:
    opening = encoded(stock_reply(about | {field: []})).removesuffix(b"]}}")
    return await large_json.listing(opening, large_json.items(values), b"]}", _NARROW)
