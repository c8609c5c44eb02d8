"""A kill that times out is sent again only if other kills keep the daemon busy."""

import httpx
import pytest

from noeta_sandbox.calls import runs
from noeta_sandbox.transport.link import Link


@pytest.mark.parametrize(("others", "attempts"), [(199, 3), (0, 1)])
def test_a_late_kill(others, attempts, monkeypatch):
    def handle(request):
        sent.append(request)
        if len(sent) < 3:
            raise httpx.ReadTimeout("late")
        return httpx.Response(200, stream=httpx.ByteStream(b"{}"))

    monkeypatch.setattr(runs, "_KILL_SECONDS", 0)
    sent, link = [], Link("sb-1", "key", httpx.MockTransport(handle), host="host")
    link.kills.update(map(str, range(others)))
    runs.Run(link, runs.describe("true", None, None, None), 0).kill()
    assert (len(sent), len(link.kills)) == (attempts, others)
