"""Keeping the SDK's requests to the gateway, and the keys in them, away from `HTTP_PROXY`.

Its adapters use urllib, which sends even 127.0.0.1 to a proxy and heeds only `no_proxy`.
"""

import os
import sys
import urllib.request

from noeta_sandbox.basics import forking

_lock = forking.lock()


def exempt(authority: str) -> None:
    """Adds one `host:port` to `no_proxy`. Cheap to repeat."""
    if authority in _entries():
        return
    with _lock:
        entries = _entries()
        if authority in entries or entries == ["*"]:
            return
        if sys.platform == "darwin":
            # Once any proxy variable is set, urllib no longer reads the system's settings.
            for scheme, url in urllib.request.getproxies().items():
                os.environ.setdefault(f"{scheme}_proxy", url)
        os.environ["no_proxy"] = ",".join([*entries, authority])


def withdraw(authority: str) -> None:
    with _lock:
        if authority in (entries := _entries()):
            entries.remove(authority)
            os.environ["no_proxy"] = ",".join(entries)
            if not entries:
                del os.environ["no_proxy"]


def _entries() -> list[str]:
    value = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    return [entry.strip() for entry in value.split(",") if entry.strip()]
