"""That a diff and an export arrive whole. `tests/process/` has the kinds of change."""

import io
import os
import tarfile
from pathlib import Path

import pytest

from noeta_sandbox import CheckpointError, SandboxError
from tests.support.repositories import out

ODD = os.fsdecode(b"odd\xff%41")


def test_a_diff_and_an_export_carry_any_name_and_outlive_the_sandbox(provider):
    with provider.sandbox() as box:
        out(box, "echo 1 >a; head -c 3M /dev/urandom >big")
        first = box.checkpoint(home=True)
        out(box, r"echo 2 >a; ln -s $'\xfe' $'odd\xff%41'; echo mine >~/note")
        since = box.diff(first, patch=True, home=True)
        assert [(one.path, one.action, one.target) for one in since.changes] == [
            ("a", "modified", ""),
            (ODD, "added", os.fsdecode(b"\xfe")),
            ("~/note", "added", ""),
        ]
        assert "\n-1\n+2\n" in since.patch
        assert box.diff(first, paths=[ODD]).changes == since.changes[1:2]
        assert box.checkpoints() == [first]
        second, big = box.checkpoint(home=True), box.files.read("big")
    assert provider.diff(box.id, first, second, patch=True, home=True) == since

    provider.export_checkpoint(second, exported := io.BytesIO())
    with tarfile.open(fileobj=io.BytesIO(exported.getvalue())) as tar:
        assert tar.getmember(f"workspace/{ODD}").issym()
        assert tar.extractfile("workspace/big").read() == big
        assert tar.extractfile("home/note").read() == b"mine\n"
    with pytest.raises(CheckpointError, match="no checkpoint"):
        provider.export_checkpoint(f"{box.id}.999", exported)


def test_an_export_that_fails_on_the_way_leaves_the_older_file(provider, site, tmp_path):
    with provider.sandbox() as box:
        digest = out(box, "head -c 3M /dev/urandom | tee big | sha256sum")[:64]
        saved = box.checkpoint()
    (stored,) = Path(site.settings["state_dir"]).rglob(f"*{digest[2:]}")
    stored.write_bytes(bytes(3 * 1024**2))
    (older := tmp_path / "older.tar").write_text("kept")
    with pytest.raises(SandboxError, match=r"is damaged|broke off"):
        provider.export_checkpoint(saved, older)
    assert (older.read_text(), list(tmp_path.iterdir())) == ("kept", [older])
