"""Exports of manifests that no honest daemon gives, and hunks of random texts."""

import io
import math
import random
import stat
import tarfile

import pytest

from noeta_sandbox import CheckpointError
from noeta_sandbox.store.artifacts import Artifacts
from noeta_sandbox.store.diffs.git_format import Blob, section
from noeta_sandbox.store.exports import as_tar
from noeta_sandbox.store.manifest import Entry, Manifest, write_pages
from tests.support.folders import fill, read
from tests.support.processes import run

FILE, LINK = stat.S_IFREG | 0o644, stat.S_IFLNK | 0o777


@pytest.fixture
def objects(tmp_path):
    with Artifacts(lambda: tmp_path / "checkpoints/ledger").opened() as objects:
        yield objects


def exported(objects, *entries):
    content = Manifest({"workspace": write_pages(objects, entries)})
    return tarfile.open(fileobj=io.BytesIO(b"".join(as_tar(objects, content, 0))))


@pytest.mark.parametrize(
    "paths", [["../x"], ["/x"], ["link", "link/x"], ["link", "m", "link/x"], ["link", "link"]]
)
def test_no_export_leads_out_of_its_folder(objects, paths):
    with pytest.raises(CheckpointError, match="outside its folder"):
        exported(objects, *(Entry(path, LINK, 0, content="..") for path in paths))


@pytest.mark.parametrize("size", [3, 5])
def test_content_of_another_size_never_passes_for_a_header(objects, size):
    with pytest.raises(CheckpointError, match="size"):
        exported(objects, Entry("file", FILE, 0, size, objects.add([b"four"])))


def test_odd_holes_stray_hard_links_and_setuid_come_out_as_plain_files(objects):
    data = objects.add([b"abc"])
    with exported(
        objects,
        Entry("holes", FILE, 0, 2013, data, holes=((1, 10), (12, 2000))),
        Entry("link", FILE | stat.S_ISUID, 0, 3, data, first="../../x"),
    ) as tar:
        assert tar.extractfile("workspace/holes").read() == b"a%sb%sc" % (bytes(10), bytes(2000))
        assert tar.extractfile("workspace/link").read() == b"abc"
        assert (tar.getmember("workspace/link").isreg(), tar.getmembers()[-1].mode) == (True, 0o644)


def test_git_applies_the_hunks_of_random_edits_also_past_the_deadline(tmp_path):
    chance, old, new, patch = random.Random(15), {}, {}, []
    for name in map(str, range(300)):
        kinds = chance.choice([2, 10, 1000])
        lines = [str(chance.randrange(kinds)) for _ in range(chance.choice([0, 1, 5, 40, 400]))]
        old[name] = "\n".join(lines) + chance.choice(["", "\n"])
        for _ in range(chance.randrange(6)):
            at, source = chance.randint(0, len(lines)), chance.randint(0, len(lines))
            lines[at : at + chance.randrange(4)] = ["", *lines[source:]][: chance.randrange(4)]
        new[name] = "\n".join(lines) + chance.choice(["", "\n"])
        if old[name] != new[name]:
            blobs = (Blob(FILE, side[name].encode()) for side in (old, new))
            patch += section(name, *blobs, chance.choice([0, math.inf]))
    run("git", "apply", input="".join(patch), cwd=fill(tmp_path, old))
    assert read(tmp_path) == new
