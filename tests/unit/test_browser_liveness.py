"""A late answer is a crash only if Chromium is silent. A real flood takes too long to cause."""

import asyncio
from types import SimpleNamespace

import pytest

from noeta_sandbox_browser import chromium


@pytest.mark.parametrize("is_logging", [True, False])
def test_a_chromium_whose_page_floods_the_console_is_alive(tmp_path, monkeypatch, is_logging):
    monkeypatch.setattr(chromium, "_ANSWER_SECONDS", 0.01)
    browser = chromium.Chromium(tmp_path)

    async def cookies():
        if is_logging:
            browser._on_message({})
        await asyncio.Event().wait()

    browser._context = SimpleNamespace(cookies=cookies)
    assert asyncio.run(browser.checkpoint()) is is_logging
