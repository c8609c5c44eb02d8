"""Where a ledger's checkpoints are on disk."""

from pathlib import Path


class Layout:
    def __init__(self, tars: Path) -> None:
        #: Earlier releases sweep all from this folder that no record names, so it gets nothing new.
        self.tars = tars
        self.root = root = tars.with_name(f"{tars.name}.store")
        self.manifests = root / "manifests"
        self.objects = root / "objects"
        self.leases = root / "leases"
        self.stamps = root / "stamps"
        #: What a sweep has taken out of use, and has yet to delete or put back.
        self.condemned = root / "condemned"
        #: Exists while there may be objects that no manifest names.
        self.untidy = root / "untidy"

    def make(self) -> None:
        above = (self.root.parent.parent, self.root.parent, self.root)
        for folder in (*above, self.manifests, self.objects, self.leases, self.stamps):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def object(self, name: str) -> str:
        """Text, since making a `Path` takes longer than finding the file."""
        return f"{self.objects}/{name[:2]}/{name[2:]}"
