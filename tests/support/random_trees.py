"""Random changes to a folder, and a reading of it that shares no code with checkpoints."""

import contextlib
import os
import shutil
import stat

NAMES = ["a", "b", "c", "a.b", "with space", os.fsdecode(b"caf\xe9"), "new\nline"]


def reading(root):
    """By path: the mode, the time, the content or target, and the first name of a hard link."""
    found, firsts = {}, {}
    for path in sorted(root.rglob("*")):
        status, name, held = path.lstat(), str(path.relative_to(root)), None
        if stat.S_ISLNK(status.st_mode):
            held = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            held = path.read_bytes()
        first = firsts.setdefault(status.st_ino, name)
        found[name] = (status.st_mode, status.st_mtime_ns, held, first)
    return found


def change(root, dice, *, links=True):
    folders = [root, *(p for p in sorted(root.rglob("*")) if p.is_dir() and not p.is_symlink())]
    files = [p for p in sorted(root.rglob("*")) if stat.S_ISREG(p.lstat().st_mode)]
    path = dice.choice(folders) / dice.choice(NAMES)
    kinds = ["file", "folder", "folder", "symlink", "fifo", "sparse", "remove", "mode"]
    kind = dice.choice(
        kinds + ["edit", "back-date", "swap", "time", *["link"] * 2 * links] * bool(files)
    )
    with _writable(*folders):
        if kind in ("edit", "back-date"):
            status = (path := dice.choice(files)).stat()
            path.chmod(0o600)
            with path.open("r+b") as file:
                file.write(dice.randbytes(min(status.st_size, 4) if kind == "back-date" else 9))
            path.chmod(status.st_mode)
            if kind == "back-date":
                os.utime(path, ns=(status.st_mtime_ns,) * 2)
        elif kind == "swap":
            one, other = dice.choice(files), dice.choice(files)
            if not one.samefile(other):
                one.rename(root / "spare")
                other.rename(one)
                (root / "spare").rename(other)
        elif kind == "time":
            os.utime(dice.choice(files + folders), ns=(dice.randrange(2 * 10**18),) * 2)
        elif kind == "link":
            os.link(dice.choice(files), root / "spare")
            _remove(path)
            (root / "spare").rename(path)
        elif kind != "mode":
            _remove(path)
            _make(path, kind, dice)
    if kind == "mode" and (choices := files + folders[1:]):
        dice.choice(choices).chmod(dice.choice([0o500, 0o555, 0o700, 0o755, 0o1777]))


def _make(path, kind, dice):
    match kind:
        case "file":
            path.write_bytes(dice.choice([b"", b"same", dice.randbytes(4), dice.randbytes(5000)]))
        case "folder":
            path.mkdir()
        case "symlink":
            path.symlink_to(dice.choice(["nowhere", "/tmp", "..", *NAMES]))
        case "fifo":
            os.mkfifo(path)
        case "sparse":
            with path.open("wb") as file:
                file.seek(dice.choice([0, 100_000]))
                file.write(dice.randbytes(4))
                file.truncate(dice.choice([100_004, 300_000]))


def _remove(path):
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    else:
        shutil.rmtree(path)


@contextlib.contextmanager
def _writable(*folders):
    closed = [(folder, folder.stat()) for folder in folders if not folder.stat().st_mode & 0o200]
    for folder, _ in closed:
        folder.chmod(0o700)
    yield
    for folder, status in closed:
        if os.path.lexists(folder) and stat.S_ISDIR(folder.lstat().st_mode):
            folder.chmod(status.st_mode)
