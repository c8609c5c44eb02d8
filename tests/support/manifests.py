"""Looking into a checkpoint where it is stored."""

from noeta_sandbox.store import manifest, tars


def entries(provider, checkpoint, root="workspace"):
    return {entry.path: entry for entry, _ in _read(provider, checkpoint, root, lambda *_: None)}


def stored(provider, checkpoint, root="workspace"):
    """Each file's content."""
    found = _read(provider, checkpoint, root, lambda *of: b"".join(tars.content_of(*of)))
    return {entry.path: content for entry, content in found if entry.is_file}


def _read(provider, checkpoint, root, content):
    checkpoints = provider._backend._checkpoints
    with checkpoints.artifacts.opened() as objects:
        _, artifact = checkpoints.find(checkpoint.checkpoint_id)
        pages = checkpoints.manifest_of(artifact, objects).roots[root]
        manifest.check(found := list(manifest.read_pages(objects, pages)))
        return [(entry, entry.is_file and content(objects, entry)) for entry in found]
