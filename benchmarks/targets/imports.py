"""Which of docker, kubernetes, playwright and fastapi a fresh process loads without using them."""

from benchmarks.report import Amount
from tests.support.imports import USES, heavy_libraries_loaded_by


def rows():
    return [row(name, use) for name, use in USES.items()]


def row(name, use):
    loaded = heavy_libraries_loaded_by(use.code)
    detail = f"loads {', '.join(sorted(loaded)) or 'none'}"
    return Amount(f"`{name}`, unused libraries", len(loaded - use.needs), "", 0, detail)
