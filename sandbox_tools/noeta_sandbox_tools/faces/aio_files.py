"""Editing, uploading and downloading files, as AIO Sandbox's client asks for it."""

import collections
import contextlib
import io
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from typing import IO, Any, NamedTuple

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core import files, search
from noeta_sandbox_tools.core.background import cooperatively
from noeta_sandbox_tools.core.output import scratch_file
from noeta_sandbox_tools.core.sandbox import Core
from noeta_sandbox_tools.faces.aio_shell import Reply, explaining
from noeta_sandbox_tools.faces.face import Face, serves
from noeta_sandbox_tools.faces.large_json import CHUNK
from noeta_sandbox_tools.faces.stock_files import make_parents
from noeta_sandbox_tools.server.http import Request, Response, json_response
from noeta_sandbox_tools.wire import aio, drafts

# An edit holds the text several times over, and must fit the smallest sandbox.
_MAX_EDITED = 2 * 1024**2
_UNDOABLE = 32
_MAX_FIELD = 16 * 1024
_MAX_VIEWED_PATHS = 1000


class _Edit(NamedTuple):
    path: str
    #: What it held, if it existed.
    before: io.FileIO | None
    hash_after: int


class EditFace(Face):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._edits: collections.deque[_Edit] = collections.deque(maxlen=_UNDOABLE)

    @serves(aio.replace)
    @explaining
    async def _replace(self, request: Request, *, file: str, old_str: str, new_str: str) -> Reply:
        old = _content(path := self.core.locate(file))
        if count := old.count(_required(old_str or None, "old_str").encode()):
            _check_size(len(old) + count * (len(new_str) - len(old_str)))
            await self._store(path, [old.replace(old_str.encode(), new_str.encode())])
        return wire.stock_reply({"file": path, "replaced_count": count})

    @serves(aio.edit)
    @explaining
    async def _edit(
        self,
        request: Request,
        *,
        command: str,
        path: str,
        file_text: str | None = None,
        old_str: str = "",
        new_str: str | None = None,
        insert_line: int | None = None,
        view_range: tuple[int, int] | None = None,
        replace_mode: str | None = None,
    ) -> Reply:
        path = self.core.locate(path)
        about: dict[str, Any] = {"path": path, "prev_exist": os.path.exists(path)}
        if command == "view":
            shown = _tree(path) if os.path.isdir(path) else _numbered(_text(path), view_range)
            return wire.stock_reply(about | {"output": shown})
        if command == "undo_edit":
            await self._undo(path)
            return wire.stock_reply(about | {"output": f"The last edit of {path} is undone."})
        old = None if command == "create" and not about["prev_exist"] else _text(path)
        if command == "create":
            new = _required(file_text, "file_text")
        elif command == "insert":
            new = _inserted(old or "", insert_line, _required(new_str, "new_str"))
        else:
            new = _replaced(old or "", old_str, new_str or "", replace_mode)
        before = None if old is None else scratch_file(self.core.scratch)
        if before and before.write(kept := (old or "").encode()) != len(kept):
            raise ValueError("the disk is too full to keep the old text; nothing was changed")
        await self._store(path, [new.encode()])
        self._edits.append(_Edit(os.path.realpath(path), before, hash(new.encode())))
        said = f"{path} is {'created' if old is None else 'edited'}."
        return wire.stock_reply(about | {"output": said, "old_content": old, "new_content": new})

    async def _undo(self, path: str) -> None:
        if not (edits := [edit for edit in self._edits if edit.path == os.path.realpath(path)]):
            raise ValueError(f"there is no edit of {path} to undo")
        if os.path.exists(path) and hash(_content(path)) != edits[-1].hash_after:
            raise ValueError(f"{path} has changed since that edit; edit it back instead")
        if before := edits[-1].before:
            await self._store(path, drafts.chunks(before.fileno()))
        else:
            os.unlink(path)
        self._edits.remove(edits[-1])

    async def _store(self, path: str, chunks: Iterable[bytes]) -> int:
        make_parents(path)
        with contextlib.closing(files.Replacement(path, self.core.scratch)) as new:
            await cooperatively(map(new.file.write, chunks))
            size = new.file.tell()
            await cooperatively(new.commit())
        return size

    @serves(aio.upload, guards_itself=True)
    @explaining
    async def _upload(self, request: Request) -> Reply:
        content = io.BufferedRandom(scratch_file(self.core.scratch))
        path = self.core.locate(await _read_form(request.connection.body(), content))

        async def store() -> Reply:
            with content:
                content.flush()
                size = await self._store(path, drafts.chunks(content.fileno()))
            return wire.stock_reply({"file_path": path, "file_size": size, "success": True})

        return await self.call_once(request, store)

    @serves(aio.download)
    async def _download(self, request: Request, *, path: str) -> Response:
        try:
            file = files.open_regular(self.core.locate(path))
        except OSError as error:  # with 200, the client would take this for the content
            status = 404 if isinstance(error, FileNotFoundError) else 400
            return json_response(wire.stock_failure(str(error)), status)

        async def chunks() -> AsyncGenerator[bytes, None]:
            with file:
                while chunk := file.read(CHUNK):
                    yield chunk

        return Response(chunks(), headers={"content-type": "application/octet-stream"})


async def _read_form(body: AsyncIterator[bytes], content: IO[bytes]) -> str:
    """Writes a multipart form's file to `content`, and returns the path that it is meant for."""
    pending = b""

    async def copy_until(mark: bytes, into: IO[bytes]) -> None:
        nonlocal pending
        while mark not in pending:
            into.write(pending[: -len(mark)])
            chunk = await anext(body, None)
            if chunk is None or (into is not content and into.tell() > _MAX_FIELD):
                raise ValueError("the upload is not a whole multipart form")
            pending = pending[-len(mark) :] + chunk
        part, _, pending = pending.partition(mark)
        into.write(part)

    async def read_until(mark: bytes) -> bytes:
        await copy_until(mark, field := io.BytesIO())
        return field.getvalue()

    boundary, path, name = b"\r\n" + await read_until(b"\r\n"), b"", None
    while True:
        head = await read_until(b"\r\n\r\n")
        if b' name="file"' in head and name is None:
            name = found[1] if (found := re.search(rb'filename="([^"]*)"', head)) else b"upload"
            await copy_until(boundary, content)
        else:
            value = await read_until(boundary)
            path = value if b' name="path"' in head else path
        if (await read_until(b"\r\n")).startswith(b"--"):
            break
    if name is None:
        raise ValueError("the upload has no field named 'file'")
    return os.fsdecode(path or b"/tmp/" + os.path.basename(name))


def _required(value: str | None, name: str) -> str:
    if value is None:
        raise ValueError(f"this needs {name}")
    return value


def _check_size(size: int) -> None:
    if size > _MAX_EDITED:
        raise ValueError(f"this takes files of up to {_MAX_EDITED >> 20} MiB; use a command")


def _content(path: str) -> bytes:
    with io.BufferedReader(files.open_regular(path)) as file:
        _check_size(len(content := file.read(_MAX_EDITED + 1)))
    return content


def _text(path: str) -> str:
    try:
        return _content(path).decode()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; use download_file or a command") from None


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _numbered(text: str, wanted: tuple[int, int] | None) -> str:
    lines, (first, last) = _lines(text), wanted or (1, -1)
    if wanted and not (1 <= first <= len(lines) and (last == -1 or first <= last)):
        raise ValueError(f"view_range must lie within the lines 1 to {len(lines)}")
    shown = lines[first - 1 : None if last == -1 else last]
    return "".join(f"{number:6}\t{line}" for number, line in enumerate(shown, first))


def _tree(folder: str) -> str:
    """Two levels, without hidden files."""
    paths: list[str] = []
    for pattern in ("[!.]*", "[!.]*/[!.]*"):
        for path in filter(None, search.Pattern(pattern).matches(folder)):
            if len(paths) == _MAX_VIEWED_PATHS:
                return "\n".join([*sorted(paths), "[There are more. Use list_path.]\n"])
            paths.append(path + "/" * os.path.isdir(path))
    return "".join(f"{path}\n" for path in sorted(paths))


def _inserted(text: str, after: int | None, new: str) -> str:
    lines = _lines(text)
    if after is None or not 0 <= after <= len(lines):
        raise ValueError(f"insert_line must be from 0 to {len(lines)}")
    above = "".join(lines[:after])
    above += "\n" * bool(above and not above.endswith("\n"))
    return above + new + "\n" * (not new.endswith("\n")) + "".join(lines[after:])


def _replaced(text: str, old: str, new: str, mode: str | None) -> str:
    if not (count := text.count(_required(old or None, "old_str"))):
        raise ValueError("old_str is not in the file; nothing was changed")
    if count > 1 and mode is None:
        raise ValueError(f"old_str occurs {count} times; lengthen it, or give a replace_mode")
    if mode == "ALL":
        _check_size(len(text) + count * (len(new) - len(old)))
        return text.replace(old, new)
    before, _, after = text.rpartition(old) if mode == "LAST" else text.partition(old)
    return before + new + after
