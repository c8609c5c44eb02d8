"""Naming the extra that an adapter needs."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the imports of a framework, which may be missing or too old."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This needs the {extra} extra of noeta-sandbox ({error}). In the checkout: "
            f"pip install '.[{extra}]'",
            name=error.name,
        ) from error
