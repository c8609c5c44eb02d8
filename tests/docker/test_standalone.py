"""The image started by hand, in the place of the AIO Sandbox image."""

import httpx
from noeta.sdk import Client, HostConfig, SandboxExecEnvConfig

from tests.support.images import started_by_hand
from tests.support.providers import eventually
from tests.support.sessions import Model, bash, options


def test_it_serves_the_sdks_attach_mode(docker_engine, monkeypatch, tmp_path):
    monkeypatch.setenv("SANDBOX_API_KEY", "open sesame")
    with started_by_hand(docker_engine, SANDBOX_API_KEY="open sesame") as container:
        eventually(lambda: b"listening" in docker_engine.logs(container))
        url = f"http://127.0.0.1:{docker_engine.port(container, 8080)[0]['HostPort']}"
        assert httpx.get(f"{url}/v1/sandbox").status_code == 401
        assert httpx.get(f"{url}/v1/sandbox", headers={"X-AIO-API-Key": "open sesame"}).is_success

        model = Model(
            bash("echo '<a href=x>Link</a>' >p.html; env; cat /proc/1/environ; true"),
            ("browser_navigate", {"url": "file:///workspace/p.html"}),
        )
        config = HostConfig(exec_env=SandboxExecEnvConfig(url), write_mode="apply")
        with Client(
            options(), provider=model, workspace_dir=tmp_path, host_config=config
        ) as client:
            client.start(goal="Look around.")
        assert "HOME=/home/agent" in model.texts[0]
        assert "open sesame" not in model.texts[0]
        assert "<a>" in model.texts[1]

        docker_engine.stop(container, timeout=60)
        assert docker_engine.wait(container)["StatusCode"] == 0


def test_it_refuses_to_start_without_a_key(docker_engine):
    with started_by_hand(docker_engine) as container:
        assert docker_engine.wait(container)["StatusCode"] == 1
        assert b"SANDBOX_API_KEY" in docker_engine.logs(container)
