import subprocess
import sys

from tests.support.provisioners import running, variables


def test_schemathesis_finds_no_server_error(docker_engine, state_dir, tmp_path):
    with running(state_dir=state_dir, max_sandboxes=1) as served:
        done = subprocess.run(
            [
                *(sys.executable, "-c", "from schemathesis.cli import schemathesis as run; run()"),
                *("run", f"{served.url}/openapi.json", "--checks=not_a_server_error"),
                *("--phases=coverage,fuzzing", "--max-examples=15", "--seed=1"),
                f"--header=Authorization: Bearer {served.token}",
            ],
            cwd=tmp_path,
            env=variables() | {"no_proxy": "127.0.0.1"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert '"operation": "allocate"' in served.log.read_text()
