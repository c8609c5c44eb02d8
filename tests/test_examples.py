import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.model_server import serving

REAL_MODEL = Path(__file__).parents[1] / "examples/real_model.py"
CALLS = [
    ("Write", {"file_path": "/workspace/index.html", "content": "<h1>Guest book</h1>"}),
    ("Bash", {"command": "nohup python3 -m http.server 8000 >/dev/null 2>&1 &"}),
    ("Bash", {"command": "curl -fs --retry 30 --retry-delay 1 --retry-connrefused 127.0.0.1:8000"}),
    ("browser_navigate", {"url": "http://127.0.0.1:8000/"}),
    ("browser_screenshot", {}),
]


@pytest.fixture
def model_server():
    with serving(CALLS) as server:
        yield server


def run_example(folder, **env):
    no_keys = {"ANTHROPIC_API_KEY": "", "OPENAI_API_KEY": ""}
    local = {"NOETA_SANDBOX_STATE_DIR": str(folder / "state"), "no_proxy": "127.0.0.1"}
    return subprocess.run(
        [sys.executable, REAL_MODEL],
        cwd=folder,
        env=os.environ | no_keys | local | env,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("vendor", "header"), [("ANTHROPIC", "test-key"), ("OPENAI", "Bearer test-key")]
)
def test_the_key_that_is_set_chooses_the_model(
    docker_engine, model_server, tmp_path, vendor, header
):
    url = model_server.url
    done = run_example(tmp_path, **{f"{vendor}_API_KEY": "test-key", f"{vendor}_BASE_URL": url})

    assert done.returncode == 0, done.stdout + done.stderr
    assert model_server.keys == {header}
    assert done.stdout.count(": ok\n") == len(CALLS), done.stdout
    assert "All done." in done.stdout
    assert (tmp_path / "noeta-sandbox-demo/index.html").read_text() == "<h1>Guest book</h1>"
    assert (tmp_path / "noeta-sandbox-demo/screenshot.png").read_bytes().startswith(b"\x89PNG")


def test_without_a_key_the_example_points_to_the_demo(tmp_path):
    done = run_example(tmp_path)
    assert done.returncode == 1
    assert "noeta-sandbox demo" in done.stderr
