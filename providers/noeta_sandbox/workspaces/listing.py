"""What a copy holds now, on the word of the sandbox, which is checked before it is used."""

import dataclasses
import os
import re
from collections.abc import Callable

from noeta_sandbox.client import runs
from noeta_sandbox.client.link import Link
from noeta_sandbox.errors import ProtocolError, SandboxError
from noeta_sandbox.text import printable
from noeta_sandbox.workspaces.model import FOLDER, Copy, Entries, Entry, is_compared, parents
from noeta_sandbox_tools import wire

# Some two million paths.
_MAX_LISTING = 256 * 1024**2
_MAX_PATH = 4096
_RECORD = re.compile(rb"(.) ([0-7]{1,4}) (\d{1,19}) ([^\0]*)\0([^\0]*)\0")
_HASHED = re.compile(rb"([0-9a-f]{64})  ([^\0]+)\0")
_UNREADABLE = [
    "!",
    "-type",
    "l",
    "(",
    "!",
    "-readable",
    "-o",
    "-type",
    "d",
    "!",
    "-executable",
    ")",
]


class Lister:
    def __init__(self, link: Callable[[], Link], timeout: float) -> None:
        self._link = link
        self._timeout = timeout

    def entries(self, copy: Copy) -> Entries:
        return self._hashed(copy, self._outline(copy))

    def differs(self, copy: Copy) -> bool:
        """Reads no file if names, kinds and sizes already tell."""
        outline = {
            path: entry
            for path, entry in self._outline(copy).items()
            if entry.kind != "special" or path in copy.base
        }
        expected = {
            path: dataclasses.replace(entry, content="") if entry.kind == "file" else entry
            for path, entry in copy.base.items()
        }
        return outline != expected or self._hashed(copy, outline) != copy.base

    def _outline(self, copy: Copy) -> Entries:
        depth = ["-maxdepth", "0"] if copy.is_file else ["-mindepth", "1"]
        # With the slash, a folder that has become a symlink or a file does not look empty.
        root = copy.target if copy.is_file else f"{copy.target}/"
        argv = ["find", root, "-ignore_readdir_race", *depth]
        for path in copy.covered:
            argv += [
                "-path",
                re.sub(r"[][*?\\]", r"\\\g<0>", copy.in_sandbox(path)),
                "-prune",
                "-o",
            ]
        if not copy.is_file:
            argv += ["-path", "*/.git/objects", "-prune", "-o"]
        argv += [*_UNREADABLE, "-printf", r"? 0 0 %P\0\0", "-prune", "-o"]
        done = self._run([*argv, "-printf", r"%y %m %s %P\0%l\0"])
        if done.exit_code and copy.is_file and b"No such file" in done.stderr:
            return {}
        if done.exit_code:  # half a listing would read as deletions
            raise SandboxError(
                f"Could not list {copy.target} in the sandbox: "
                f"{printable(done.stderr[-500:].decode(errors='replace')).strip()}"
            )
        return parse(copy, done.stdout)

    def _hashed(self, copy: Copy, outline: Entries) -> Entries:
        names = {
            os.fsencode(copy.in_sandbox(path)): path
            for path, entry in outline.items()
            if entry.kind == "file"
        }
        if not names:
            return outline
        done = self._run(["xargs", "-0", "sha256sum", "-z"], b"\0".join(names))
        hashes = {match[2]: match[1].decode() for match in _HASHED.finditer(done.stdout)}
        return outline | {
            path: dataclasses.replace(outline[path], content=hashes[name])
            if name in hashes
            else Entry("unreadable")
            for name, path in names.items()
        }

    def _run(self, argv: list[str], stdin: bytes | None = None) -> runs.Result:
        env = {"LC_ALL": "C", "PATH": f"{wire.PLUMBING_PATH}:/usr/local/bin:/usr/bin:/bin"}
        spec = runs.describe(argv, env, "/", self._timeout)
        done = runs.Run(self._link(), spec, _MAX_LISTING).complete(stdin)
        if done.timed_out or done.stdout_truncated:
            raise SandboxError(
                "The sandbox holds too much to compare. Delete what need not come back, or fetch "
                "what must with `noeta-sandbox cp`."
            )
        return done


def parse(copy: Copy, listing: bytes) -> Entries:
    """Files come without their hashes."""
    entries, position, covered = Entries(), 0, set(copy.covered)
    while position < len(listing):
        if not (match := _RECORD.match(listing, position)):
            raise ProtocolError(f"The sandbox's listing of {copy.target} is not valid.")
        position = match.end()
        path = os.path.basename(copy.source) if copy.is_file else os.fsdecode(match[4])
        if len(path) > _MAX_PATH or {"", ".", ".."} & set(path.split("/")):
            raise ProtocolError(f"The sandbox lists the impossible path {path!r:.200}.")
        if is_compared(path) and not (covered and covered & {path, *parents(path)}):
            entries[path] = _entry(match, only_file=copy.is_file)
    # What the engine made is no change, unless something was put in it.
    for path in sorted(copy.mount_parents() - copy.base.keys(), reverse=True):
        if not any(other.startswith(f"{path}/") for other in entries):
            entries.pop(path, None)
    if "lost+found" not in copy.base and entries.get("lost+found") == Entry("unreadable"):
        del entries["lost+found"]
    return entries


def _entry(match: re.Match[bytes], only_file: bool) -> Entry:
    match match[1]:
        case b"f":
            return Entry.file("", int(match[3]), int(match[2], 8))
        case b"?":
            return Entry("unreadable")
        case b"d" if not only_file:
            return FOLDER
        case b"l" if not only_file:
            return Entry("link", os.fsdecode(match[5]))
    return Entry("special")
