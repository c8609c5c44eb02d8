"""`-v` on a real run: what it shows, and what it never does."""

import json
import re
import secrets
import subprocess
import sys

import pytest

from noeta_sandbox.ledger.sqlite import SqliteLedger
from tests.support import provisioners

TOOK = r": \d+\.\d ms"


def run_stop_and_wake(state_dir, **settings):
    """Returns the sandbox's id, all that was logged, and what must not have been."""
    hidden = {name: secrets.token_hex(12) for name in ("at start", "at exec", "in command")}
    logs = []

    def cli(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", "noeta_sandbox", *arguments],
            env=provisioners.variables(state_dir=state_dir, **settings),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        logs.append(done.stderr)
        return done.stdout

    made = cli("-v", "run", "--keep", "--json", "--env", f"A={hidden['at start']}", "true")
    sandbox_id = json.loads(made)["sandbox_id"]
    cli("stop", "-v", sandbox_id)
    # The last -v is the command's own.
    script = f'echo "$A $B {hidden["in command"]}"; echo "$0"'
    said = cli("exec", "-v", "-e", f"B={hidden['at exec']}", sandbox_id, "sh", "-c", script, "-v")
    assert said.split() == [*hidden.values(), "-v"]
    ledger = SqliteLedger(state_dir)
    hidden["key"] = ledger.get(sandbox_id).key
    ledger.close()
    return sandbox_id, "".join(logs), hidden


def assert_shows_the_work(log, sandbox_id):
    for step in (
        "Docker POST /.*/containers/create",
        "Docker POST /.*/stop",
        f"start {sandbox_id}",
        f"wake {sandbox_id}",
        "dial .*",
    ):
        assert re.search(step + TOOK, log), (step, log)


@pytest.mark.usefixtures("provider")  # it removes the sandbox
def test_the_log_shows_each_step_and_no_secret(state_dir):
    sandbox_id, log, hidden = run_stop_and_wake(state_dir)

    assert_shows_the_work(log, sandbox_id)
    assert [name for name, text in hidden.items() if text in log] == []


def test_neither_a_provisioner_nor_its_client_logs_a_secret(docker_engine, state_dir):
    with provisioners.running(serve=[*provisioners.SERVE, "-v"], state_dir=state_dir) as server:
        sandbox_id, log, hidden = run_stop_and_wake(state_dir, url=server.url, token=server.token)
        served = server.log.read_text()

    assert re.search(f"provisioner POST .*/stop{TOOK}", log), log
    messages = [json.loads(line)["message"] for line in served.splitlines()]
    assert_shows_the_work("\n".join(messages), sandbox_id)
    hidden["token"] = server.token
    assert [name for name, text in hidden.items() if text in log + served] == []
