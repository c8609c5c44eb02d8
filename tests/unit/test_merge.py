"""The three-way merge and its undo on random trees, caches, and listings that cannot be true."""

import contextlib
import hashlib
import os
import random
import shutil
import stat
from unittest import mock

import pytest

from noeta_sandbox import ProtocolError
from noeta_sandbox.workspaces.caches import split
from noeta_sandbox.workspaces.copies import Copies
from noeta_sandbox.workspaces.host import HostFolder, Rehearsal
from noeta_sandbox.workspaces.listing import parse
from noeta_sandbox.workspaces.merge import merge
from noeta_sandbox.workspaces.model import FOLDER, Copy, Entry, git_folder, parents
from noeta_sandbox.workspaces.undo import RecordedFolder
from noeta_sandbox_tools.wire import archive
from tests.support.folders import fill, read


def scan(root):
    entries = {}
    for name, status in archive.walk(str(root)):
        path = root / name
        if stat.S_ISLNK(status.st_mode):
            entries[name] = Entry("link", os.readlink(path))
        elif stat.S_ISDIR(status.st_mode):
            entries[name] = FOLDER
        else:
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            entries[name] = Entry.file(digest, status.st_size, status.st_mode)
    return entries


def scramble(root, chance, steps, names, links):
    for _ in range(steps):
        found = archive.walk(str(root))
        folders = ["", *(name for name, status in found if stat.S_ISDIR(status.st_mode))]
        path = root / chance.choice(folders) / chance.choice(names)
        if path.is_dir() and not path.is_symlink():
            if chance.random() < 0.6:
                continue
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        match chance.choice(["file", "file", "folder", "folder", "link", "nothing"]):
            case "file":
                path.write_text(chance.choice("123"))
                path.chmod(chance.choice([0o644, 0o755]))
            case "folder":
                path.mkdir()
            case "link":
                path.symlink_to(chance.choice(links))


def fetch_from(root):
    return lambda path, _, file: file.write((root / path).read_bytes())


def trees(tmp_path, chance, names, links):
    host, sandbox = tmp_path / "host", tmp_path / "sandbox"
    host.mkdir()
    scramble(host, chance, 15, names, links)
    shutil.copytree(host, sandbox, symlinks=True)
    return host, sandbox, scan(host)


@pytest.mark.parametrize("seed", range(150))
def test_the_users_side_is_never_lost(tmp_path, seed):
    chance, names = random.Random(seed), ["a", "b", "c", "a b", ".Git"]
    (outside := tmp_path / "outside").mkdir()
    links = ["a", "../b", str(outside)]
    host, sandbox, base = trees(tmp_path, chance, names, links)
    fetch = fetch_from(sandbox)
    for _ in range(2):
        scramble(host, chance, 4, names, links)
        scramble(sandbox, chance, 8, names, links)
        old, ours, theirs = dict(base), scan(host), scan(sandbox)
        rehearsed = merge(dict(base), theirs, Rehearsal(str(host), fetch))
        assert scan(host) == ours
        pulled = merge(base, theirs, HostFolder(str(host), fetch))
        assert pulled == rehearsed

        now = scan(host)
        applied = {change.path for change in pulled.applied}
        reported = {change.path for change in pulled.conflicts + pulled.skipped}
        for path in {*old, *ours, *theirs, *now}:
            if ours.get(path) != old.get(path) or theirs.get(path) == old.get(path):
                assert now.get(path) == ours.get(path)
            assert now.get(path) in (ours.get(path), theirs.get(path))
            assert (now.get(path) != ours.get(path)) == (f"{host}/{path}" in applied)
            if git_folder(path):
                assert now.get(path) == ours.get(path)
            elif theirs.get(path) not in (old.get(path), now.get(path)):
                assert f"{host}/{path}" in reported
        assert not os.listdir(outside)
        assert merge(base, theirs, HostFolder(str(host), fetch)).applied == ()


@pytest.mark.parametrize("seed", range(50))
def test_an_untouched_folder_becomes_the_sandboxs(tmp_path, seed):
    chance = random.Random(seed)
    host, sandbox, base = trees(tmp_path, chance, "abc", "ab")
    scramble(sandbox, chance, 15, "abc", "ab")
    merge(base, scan(sandbox), HostFolder(str(host), fetch_from(sandbox)))
    assert scan(host) == scan(sandbox) == base


@pytest.mark.parametrize("seed", range(100))
def test_undo_restores_all_that_the_user_has_not_touched_since(tmp_path, seed):
    chance, links = random.Random(seed), ["a", "../b", "/etc"]
    host, sandbox, base = trees(tmp_path, chance, "abc", links)
    scramble(sandbox, chance, 15, "abc", links)
    original, copies = scan(host), Copies(mock.Mock(), tmp_path)
    with contextlib.closing(copies.backups.begin("task", "sb")) as backup:
        merge(base, scan(sandbox), RecordedFolder(str(host), fetch_from(sandbox), backup, "/w"))
    pulled = scan(host)
    scramble(host, chance, seed % 3, "abc", links)
    edited = scan(host)
    rehearsed = copies.undo("sb", dry_run=True)
    assert scan(host) == edited
    assert copies.undo("sb") == rehearsed

    now, conflicts = scan(host), {change.path for change in rehearsed.conflicts}
    assert edited != pulled or now == original
    for path in {*original, *pulled, *edited}:
        if path in edited and edited[path] != pulled.get(path):
            assert now[path] == edited[path]
        elif edited.get(path) == pulled.get(path) and f"{host}/{path}" not in conflicts:
            assert now.get(path) == original.get(path)


@pytest.mark.parametrize(
    ("copied", "made_here", "made_there", "caches"),
    [
        ("deep/er/py311/pyvenv.cfg", "", "", ["deep/er/py311"]),
        ("env/conda-meta/history", "", "env", ["env"]),
        ("", "target/CACHEDIR.TAG", "target/app", ["target"]),
        ("", "web/node_modules/a/b", "web/node_modules/a/c", ["web/node_modules"]),
        ("", "venv/pyvenv.cfg", "venv", ["venv"]),
        ("", "", "venv/pyvenv.cfg a/__pycache__/b", ["a/__pycache__", "venv"]),
        ("", "", "dist/node_modules/a target/CACHEDIR.TAG", []),
        ("pyvenv.cfg lib/a main.py", "", "", ["lib", "pyvenv.cfg"]),
        ("api/pyvenv.cfg api/bin/a api/setup.py", "", "", ["api/bin", "api/pyvenv.cfg"]),
        ("src/lib/a", "", "src/lib/a src/bin/python src/pyvenv.cfg", ["src/bin", "src/pyvenv.cfg"]),
    ],
)
def test_caches_are_known_by_what_they_are(tmp_path, copied, made_here, made_there, caches):
    host, sandbox = tmp_path / "host", tmp_path / "sandbox"
    host.mkdir()
    sandbox.mkdir()
    base = scan(fill(host, dict.fromkeys(copied.split(), "1")))
    fill(host, dict.fromkeys(made_here.split(), "2"))
    theirs = scan(fill(sandbox, dict.fromkeys(made_there.split(), "3")))
    work, cached = split(Copy(str(host), "/w", False, False, [], base), theirs, unfinished=())
    assert sorted(cached) == caches
    outside = {path for path in base | theirs if not {path, *parents(path)} & set(caches)}
    hold_only_a_cache = {"web", "a"}
    assert (work.base | work.theirs).keys() == outside - hold_only_a_cache


def test_a_deleted_folder_that_holds_only_a_cache_is_no_conflict(tmp_path):
    base = scan(fill(tmp_path, {"a/b/c.py": "1"}))
    fill(tmp_path, {"a/b/__pycache__/c.pyc": "1"})
    pulled = merge(base, {}, HostFolder(str(tmp_path), fetch_from(tmp_path)))
    assert (pulled.conflicts, {change.cause for change in pulled.skipped}) == ((), {"cache"})
    assert (base, list(read(tmp_path))) == ({}, ["a/b/__pycache__/c.pyc"])


def test_an_edit_during_the_download_wins(tmp_path):
    (tmp_path / "a").write_text("base")
    host = HostFolder(str(tmp_path), lambda *_: (tmp_path / "a").write_text("mine"))
    pulled = merge(scan(tmp_path), {"a": Entry.file("other", 0, 0o644)}, host)
    assert len(pulled.conflicts) == 1
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "mine")]


@pytest.mark.parametrize("path", [".git", "a/.GIT/b", ".g\u200cit/x", ".git. /x", "GIT~1"])
def test_every_spelling_of_git_is_known(path):
    assert git_folder(path)
    assert not git_folder("a/.github/.gitignore")


@pytest.mark.parametrize("path", [b"../x", b"/etc/x", b"a/../../x", b"a//b", b"", b"a\0b"])
def test_a_listing_cannot_name_a_path_outside(path):
    copy = Copy("/project", "/workspace", is_file=False, read_only=False, covered=[])
    with pytest.raises(ProtocolError):
        parse(copy, b"f 644 1 " + path + b"\0\0")
