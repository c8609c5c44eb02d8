"""Diffs and exports of real checkpoints, as git and GNU tar read them."""

import json
import os
import subprocess

import pytest

from noeta_sandbox import CheckpointError, ConfigError
from noeta_sandbox.basics.text import printable
from tests.support.process_cli import PROGRAM
from tests.support.processes import run
from tests.support.provisioners import variables
from tests.support.repositories import out

BEFORE = r"""
seq 100 >text; printf 'no end' >unended; printf 'a\r\nb\r\n' >dos; head -c 5000 /dev/urandom >binary
touch empty script touched emptied; echo x | tee to-folder to-link gone 'a b' emptied >'-- x'
mkdir to-file; echo x >to-file/x; ln -s text link; ln -s text to-plain; ln -s /tmp was-link
"""
AFTER = r"""
sed -i '5d;50s/$/ changed/' text; printf 'still none' >unended; printf 'a\r\nc\r\n' >dos
head -c 9000 /dev/urandom >binary; chmod +x script; touch -d 2001-01-01 touched; : >emptied
rm -r empty gone to-folder to-link to-file to-plain was-link; touch new-empty
mkdir to-folder was-link; echo y | tee to-folder/y was-link/y to-file to-plain 'a b' >'-- x'
ln -s text to-link; ln -sfn $'\e[2J' link; printf '\e]0;title\a\n' >$'\e[31m\n"\\\xff'
printf 'caf\xe9\n' >latin; echo é >é; ln text hard; mkdir '~'; echo z >'~/z'
"""


@pytest.fixture
def box(make_provider):
    with make_provider().sandbox() as box:
        yield box


def unpacked(provider, checkpoint, folder):
    folder.mkdir()
    provider.export_checkpoint(checkpoint, folder / "tar")
    done = subprocess.run(["tar", "-xpf", "tar"], cwd=folder, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return folder / "workspace"


def contents(root):
    return {
        str(path.relative_to(root)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in root.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def test_git_applies_the_patch_both_ways_and_it_is_safe_to_print(box, make_provider, tmp_path):
    out(box, BEFORE)
    old = box.checkpoint()
    out(box, AFTER)
    found, provider = box.diff(old, patch=True), make_provider()
    assert printable(found.patch) == found.patch.replace("\r\n", "\n")
    assert "@@ -47,7 +46,7 @@\n 47\n 48\n 49\n-50\n+50 changed\n 51\n" in found.patch
    listed = {one.path: one for one in found.changes}
    assert "touched" not in listed
    assert "./~/z" in listed
    assert not any(one.omitted for one in found.changes)

    tree = unpacked(provider, old, tmp_path / "old")
    before, after = contents(tree), contents(unpacked(provider, box.checkpoint(), tmp_path / "new"))
    run("git", "apply", input=found.patch, cwd=tree)
    assert contents(tree) == after != before
    back = box.diff(box.checkpoints()[-1], old, patch=True)
    run("git", "apply", input=back.patch, cwd=tree)
    assert contents(tree) == before


def test_what_git_cannot_take_is_listed_with_the_reason(box, tmp_path):
    out(box, "touch private; head -c 1M /dev/zero >zeros")
    old = box.checkpoint()
    out(box, "chmod 600 private; mkfifo pipe; truncate -s 1G huge; ln -s x .gitmodules; touch ok")
    out(box, "mkdir .GIT; touch .GIT/config; rm zeros; truncate -s 1M zeros")
    found = box.diff(old, patch=True)
    assert {one.path: one.omitted for one in found.changes} == {
        **dict.fromkeys([".GIT", ".GIT/config", ".gitmodules"], "git refuses the path"),
        "huge": "the file is larger than 8 MiB",
        "ok": "",
        "pipe": "git keeps no FIFO",
        "private": "git keeps only whether a file is executable",
    }
    run("git", "apply", input=found.patch, cwd=(tree := tmp_path / "tree").mkdir() or tree)
    assert os.listdir(tree) == ["ok"]


def test_a_diff_that_cannot_be_made_names_the_remedy(box, monkeypatch):
    old = box.checkpoint()
    out(box, "seq 1000 >long; mkdir src; touch src/a src2")
    with pytest.raises(CheckpointError, match=r"does not hold \$HOME"):
        box.diff(old, home=True)
    with pytest.raises(ConfigError, match="is not compared"):
        box.diff(old, paths=["../etc"])
    monkeypatch.setattr("noeta_sandbox.store.diffs.compare._MAX_PATCH", 1000)
    with pytest.raises(CheckpointError, match="Name the paths"):
        box.diff(old, patch=True)
    narrowed = box.diff(old, patch=True, paths=["/workspace/src/"])
    assert [one.path for one in narrowed.changes] == ["src", "src/a"]


def test_gnu_tar_unpacks_an_export_as_the_sandbox_had_it(box, make_provider, tmp_path):
    look = (
        "find . -mindepth 1 -printf '%p %y %m %l %Ts\\n' -type f -printf '%p %s %n\\n' | sort | "
        "cat -v; md5sum patchy odd*; head -c 4 vast; tail -c 4 vast"
    )
    out(
        box,
        r"""
        for n in $(seq 30); do echo $n | dd of=patchy bs=64K seek=$n status=none; done
        truncate -s 3M patchy; printf head >vast; truncate -s 9G vast; printf tail >>vast
        deep=$(printf 'folder/%.0s' $(seq 300)); mkdir -p $deep empty; ln patchy $deep/hard
        echo x >$'odd\xff\n'; ln -s /etc/$deep link; mkfifo pipe; chmod 500 empty; echo 1 >~/note
        """,
    )
    tree = unpacked(make_provider(), box.checkpoint(home=True), tmp_path / "out")
    env = os.environ | {"LC_ALL": "C"}
    ours = subprocess.run(["bash", "-c", look], cwd=tree, env=env, capture_output=True)
    assert ours.stdout == box.run(look, env={"LC_ALL": "C"}).stdout
    assert ours.stdout.endswith(b"headtail")
    assert (tree.parent / "home/note").read_text() == "1\n"
    assert (tree.parent / "tar").stat().st_size < 2 * 1024**2


@pytest.mark.slow
def test_the_commands(box, state_dir):
    def cli(*arguments):
        done = subprocess.run(
            [*PROGRAM, *arguments], capture_output=True, env=variables(state_dir=state_dir)
        )
        assert done.returncode == 0, done.stderr
        return done

    out(box, "touch script; echo mine >~/note")
    saved = cli("checkpoint", box.id, "--home").stdout.decode().strip()
    out(box, r"chmod 700 script; mkdir .git; ln -s script $'\e[2J\nx'")
    twin = json.loads(cli("fork", box.id, "--json").stdout)["sandbox_id"]
    assert cli("diff", twin, saved, "--home").stdout.decode().splitlines() == [
        r"added     '\x1b[2J\nx' -> script",
        "added     .git/",
        "modified  script  (mode 644 to 700)",
    ]
    patch = cli("diff", box.id, saved, "--patch")
    assert patch.stdout.decode() == box.diff(saved, patch=True).patch
    assert patch.stderr == b"Not in the patch, as git refuses the path: .git.\n"
    tar = cli("export", saved, "-").stdout
    assert subprocess.check_output(["tar", "-xO", "home/note"], input=tar) == b"mine\n"
