"""Packing and unpacking pause often. A test changes the tree, or ends the work, at such a pause."""

import contextlib
import io
import os
import shutil
import tarfile
import time
from unittest import mock

import pytest

from noeta_sandbox_tools.wire import archive

MIB = 1024**2


@pytest.fixture
def root(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("secret")
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def become(path, kind):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    match kind:
        case "file":
            path.write_text("new")
        case "folder":
            path.mkdir()
            (path / "file").write_text("new")
        case "link":
            path.symlink_to(path.parents[1] / "outside")
        case "fifo":
            os.mkfifo(path)


def packed_during(change, root):
    """The change comes after the first chunk."""
    chunks = archive.pack(str(root))
    first = next(chunks)
    change()
    return first + b"".join(chunks)


def stored(root):
    tar = root.with_suffix(".tar")
    tar.write_bytes(b"".join(archive.pack(str(root))))
    return tar.open("rb")


@pytest.mark.parametrize(
    "size",
    [3 * MIB, pytest.param(70 * MIB, marks=pytest.mark.slow)],
    ids=["copied first", "streamed"],
)
@pytest.mark.parametrize("shrinks", [True, False], ids=["shorter", "as long"])
def test_a_file_rewritten_in_place_is_packed_as_one_of_its_versions(root, size, shrinks):
    old, new = b"o" * size, b"n" * (5 if shrinks else size)
    (root / "file").write_bytes(old)
    packed = packed_during(lambda: (root / "file").write_bytes(new), root)
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        is_a_version = tar.extractfile("file").read() in (old, new)
    assert is_a_version


def test_a_log_that_only_grows_is_packed_once(root):
    with (root / "log").open("wb", 0) as log:
        log.truncate(70 * MIB)
        packed = packed_during(lambda: log.truncate(71 * MIB), root)
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        assert [(member.name, member.size) for member in tar] == [("log", 70 * MIB)]


@pytest.mark.parametrize("kind", ["file", "link", "fifo", "nothing"])
def test_a_folder_may_become_anything_while_it_is_packed(root, kind):
    (root / "out").mkdir()
    (root / "out/big").write_bytes(bytes(3 * MIB))
    (root / "out/file").write_text("old")
    packed = packed_during(lambda: become(root / "out", kind), root)
    assert b"secret" not in packed[-MIB:]
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        assert tar.getnames() == ["out", "out/big"]


@pytest.mark.parametrize("count", [5, 6, 7, 50])
def test_a_folder_that_is_read_in_parts_is_still_walked_in_order(root, count):
    names = sorted(map(str, range(count)))
    for name in names:
        (root / name).touch()
    with mock.patch("noeta_sandbox_tools.wire.tree._BATCH", 3):
        assert [name for name, _ in archive.walk(str(root))] == names


@pytest.fixture(params=["nameless files", "none"])
def file_system(request):
    """NFS and macOS have no O_TMPFILE."""
    real = os.open

    def refusing(path, flags, *rest, **more):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(95, "Operation not supported")
        return real(path, flags, *rest, **more)

    with mock.patch("os.open", refusing) if request.param == "none" else contextlib.nullcontext():
        yield request.param


def test_unpacking_cut_at_any_pause_leaves_whole_files_and_nothing_else(root, file_system):
    old, new = b"the user's own", b"n" * 3 * MIB
    (root / "file").write_bytes(new)
    with stored(root) as tar:
        for pauses in range(12):
            (root / "file").write_bytes(old)
            with contextlib.closing(archive.unpack(tar, str(root))) as steps:
                for _ in zip(range(pauses), steps, strict=False):
                    if file_system == "nameless files":  # so a kill leaves nothing either
                        assert os.listdir(root) == ["file"]
            assert os.listdir(root) == ["file"]
            is_whole = (root / "file").read_bytes() in (old, new)
            assert is_whole
    assert (root / "file").stat().st_size == len(new)


@pytest.mark.parametrize("file_system", ["none"], indirect=True)
def test_what_a_kill_leaves_without_nameless_files_is_swept(root, tmp_path, file_system):
    from noeta_sandbox_tools.wire import drafts

    scratch = str(tmp_path / "scratch")
    (root / "file").write_bytes(bytes(3 * MIB))
    (root / ".noeta-mine").touch()
    with (
        stored(root) as tar,
        contextlib.closing(archive.unpack(tar, str(root), scratch=scratch)) as steps,
    ):
        while len(os.listdir(root)) == 2:
            next(steps)
        drafts.sweep(scratch)
        assert sorted(os.listdir(root)) == [".noeta-mine", "file"]


@pytest.mark.parametrize("kind", ["file", "folder", "link", "fifo", "nothing"])
@pytest.mark.parametrize("victim", ["a", "b", "c"])
def test_forced_unpacking_stands_a_writer_at_any_pause(root, kind, victim):
    (root / "a").mkdir()
    (root / "a/file").write_text("old")
    (root / "b").write_text("old")
    (root / "c").hardlink_to(root / "a/file")
    (root / "last").write_text("old")
    with stored(root) as tar:
        for pause in range(16):
            for path in root.iterdir():
                become(path, "nothing")
            for number, _ in enumerate(archive.unpack(tar, str(root), force=True)):
                if number == pause:
                    become(root / victim, kind)
            for name in {"a/file", "b", "last"} - {victim, f"{victim}/file"}:
                assert (root / name).read_text() == "old"
            assert victim == "c" or (root / "c").is_file()
            outside = root.with_name("outside")
            assert [path.read_text() for path in outside.iterdir()] == ["secret"]


def test_a_file_that_never_holds_still_is_packed_as_read_and_named(root):
    from noeta_sandbox_tools.wire.packing import Packer

    torn, packed = [], io.BytesIO()
    with (root / "db").open("wb", 0) as file:
        file.write(b"x" * 2 * MIB)
        for chunk in Packer(on_torn=torn.append).pack(str(root)):
            packed.write(chunk)
            os.pwrite(file.fileno(), os.urandom(4).hex().encode(), 0)
            time.sleep(0.005)  # for the clock of files' times to move
    packed.seek(0)
    with tarfile.open(fileobj=packed) as tar:
        assert (torn, tar.extractfile("db").read().count(b"x")) == (["db"], 2 * MIB - 8)
