"""Making and reading the host's side of a workspace."""

import os


def fill(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def read(root):
    return {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}


def actions(changes, root):
    return {os.path.relpath(change.path, root): change.action for change in changes}
