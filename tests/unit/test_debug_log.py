import logging
import os
import subprocess
import sys

import pytest

from noeta_sandbox.basics.debug import ignored, ignoring


def test_a_swallowed_error_is_logged_with_its_place_but_no_stranger_s_words(caplog):
    def attempt():
        with ignoring(OSError):
            raise ConnectionResetError("reset")
        try:
            int("a secret")
        except ValueError:
            ignored()

    with caplog.at_level(logging.DEBUG, "noeta_sandbox"):
        attempt()

    assert caplog.messages == [
        f"{attempt.__qualname__} ignored ConnectionResetError: 'reset'",
        f"{attempt.__qualname__} ignored ValueError",
    ]


@pytest.mark.parametrize(
    ("arguments", "is_logged"),
    [(["-v", "ls"], True), (["ls", "-v"], True), (["ls", "--verbose"], True), (["ls"], False)],
)
@pytest.mark.slow
def test_the_option_goes_before_or_after_the_command(tmp_path, arguments, is_logged):
    done = subprocess.run(
        [sys.executable, "-m", "noeta_sandbox", *arguments],
        env=os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert ("ignored EngineUnavailable" in done.stderr) == is_logged
