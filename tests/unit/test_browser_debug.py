import logging

import pytest

from noeta_sandbox_browser.debug import ignored, ignoring


def test_the_browser_logs_the_place_and_the_type_of_what_it_swallows(caplog):
    def attempt():
        with ignoring(OSError):
            raise OSError("a typed password")
        try:
            int("a secret")
        except ValueError:
            ignored()
        with pytest.raises(KeyError), ignoring(OSError):
            raise KeyError

    with caplog.at_level(logging.DEBUG, "noeta_sandbox_browser"):
        attempt()

    place = attempt.__qualname__
    assert caplog.messages == [f"{place} ignored OSError", f"{place} ignored ValueError"]
