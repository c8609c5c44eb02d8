import contextlib
import io
import os
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noeta_sandbox_tools.wire import archive


def unpack(data, target):
    path = target.with_suffix(".tar")
    path.write_bytes(data)
    target.mkdir(exist_ok=True)
    with path.open("rb") as file:
        list(archive.unpack(file, str(target)))


def tar_of(*members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, link, 0o4777
            tar.addfile(member)
    return data.getvalue()


def test_a_tree_comes_back_exactly_and_gnu_tar_format_is_kept(tmp_path):
    source = tmp_path / "source"
    (source / "empty").mkdir(parents=True)
    (source / ("long" * 60)).write_bytes(os.urandom(archive.CHUNK * 2 + 5))
    (source / os.fsdecode(b"not utf-8 \xff\n")).write_bytes(b"x")
    (source / "sealed").mkdir()
    (source / "sealed/script").write_text("#!")
    (source / "sealed/script").chmod(0o751)
    (source / "twin").hardlink_to(source / "sealed/script")
    (source / "dangling").symlink_to("/no/such")
    os.mkfifo(source / "fifo")
    (source / "sealed").chmod(0o555)
    os.utime(source / "dangling", (0, 0), follow_symlinks=False)

    packed = b"".join(archive.pack(str(source)))
    unpack(packed, tmp_path / "copy")
    assert b"".join(archive.pack(str(tmp_path / "copy"))) == packed
    assert (tmp_path / "copy/twin").samefile(tmp_path / "copy/sealed/script")
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        assert len(tar.getnames()) == 8
        assert tar.getmember("sealed/script").mode == 0o751


@pytest.mark.parametrize(
    "data",
    [
        tar_of(("fine", tarfile.REGTYPE, ""), ("../out", tarfile.REGTYPE, "")),
        tar_of(("/tmp/out", tarfile.REGTYPE, "")),
        tar_of(("twin", tarfile.LNKTYPE, "../outside/secret")),
        tar_of(("disk", tarfile.BLKTYPE, "")),
        tar_of(("x" * 100_000, tarfile.REGTYPE, "")),
        b"no archive" * 100,
    ],
    ids=["parent", "absolute", "hard link", "device", "huge header", "junk"],
)
def test_an_unsound_archive_writes_nothing(tmp_path, data):
    with pytest.raises(archive.BadArchive):
        unpack(data, tmp_path / "target")
    assert list((tmp_path / "target").iterdir()) == []


NAMES = st.lists(st.sampled_from(["a", "b", "secret", "."]), min_size=1, max_size=3).map("/".join)
KINDS = st.sampled_from([tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE])
LINKS = st.sampled_from(["../outside", "../outside/secret", "a", "a/secret", "b/secret", "b"])


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(st.lists(st.tuples(NAMES, KINDS, LINKS), min_size=1, max_size=5))
@pytest.mark.slow
def test_no_archive_touches_anything_outside_its_target(tmp_path_factory, members):
    base = tmp_path_factory.mktemp("escape")
    outside, target = base / "outside", base / "target"
    outside.mkdir()
    target.mkdir()
    (outside / "secret").write_text("secret")
    (target / "b").symlink_to("../outside")

    def state():
        return [(path, path.stat()[:7], path.stat().st_ctime_ns) for path in outside.glob("**/*")]

    before = state(), outside.stat().st_ctime_ns
    with contextlib.suppress(OSError):
        unpack(tar_of(*members), target)
    assert (state(), outside.stat().st_ctime_ns) == before
    assert not any(status.st_mode & 0o6000 for _, status in archive.walk(str(target)))
