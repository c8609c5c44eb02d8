"""What is on disk for checkpoints, read without the product's code."""

import hashlib
import json
import stat
from pathlib import Path


def on_disk(state_dir):
    """Every file but the stamps, which are a cache, and the sweep's reminder to itself."""
    files = (path for path in Path(state_dir).glob("checkpoints/**/*") if path.is_file())
    return sorted(p for p in files if p.parent.name != "stamps" and p.name != "untidy")


def manifests(state_dir):
    return {path.name for path in Path(state_dir).glob("checkpoints/*/manifests/*")}


def object_path(state_dir, name):
    [store] = Path(state_dir).glob("checkpoints/*.store")
    return store / "objects" / name[:2] / name[2:]


def object_of(state_dir, content):
    return object_path(state_dir, hashlib.sha256(content).hexdigest())


def needed_by(state_dir, sha256):
    """The paths of a manifest, its pages and their files. Each must be sound."""

    def read(name):
        content = object_path(state_dir, name).read_bytes()
        assert hashlib.sha256(content).hexdigest() == name
        found.add(object_path(state_dir, name))
        return content

    found = set()
    for pages in json.loads(read(sha256))["roots"].values():
        for page, *_ in pages:
            for _, mode, _, _, content, *_ in json.loads(read(page)):
                if stat.S_ISREG(mode):
                    read(content)
    return found


def assert_exactly(state_dir, hashes):
    """These checkpoints are whole, and nothing else is stored."""
    assert manifests(state_dir) == set(hashes)
    needed = set().union(*(needed_by(state_dir, sha256) for sha256 in hashes))
    assert {path for path in on_disk(state_dir) if path.parent.name != "manifests"} == needed
    for kind in ("leases", "condemned"):
        assert list(Path(state_dir).glob(f"checkpoints/*/{kind}/*")) == []
