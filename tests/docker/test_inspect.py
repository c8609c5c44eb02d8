"""What of Inspect's sandbox type needs a container: root, limits, and the choice of a provider."""

import asyncio
import json

import pytest

from noeta_sandbox import KubernetesProvider
from tests.support import evals
from tests.support.cluster import restricted_namespace
from tests.support.processes import run
from tests.support.provisioners import running


def shell(environment, script, **options):
    return asyncio.run(environment.exec(["sh", "-c", script], **options)).stdout


class TestWithNoConfig:
    @pytest.fixture(scope="class")
    @classmethod
    def environment(cls, docker_engine):
        with evals.environment() as environment:
            yield environment

    @pytest.mark.parametrize("check", evals.NEED_ROOT)
    def test_self_check(self, environment, check):
        evals.self_check(check, environment)

    def test_there_is_no_network(self, environment):
        assert shell(environment, "tail -n +2 /proc/net/route; echo end") == "end\n"

    def test_root_runs_no_program_of_the_agents_for_a_file(self, environment):
        plant = "mkdir -p ~/.local/bin && cp /bin/true ~/.local/bin/head && command -v head"
        assert shell(environment, plant) == "/home/agent/.local/bin/head\n"
        assert asyncio.run(environment.read_file("/etc/shadow", user="root")).startswith("root:")


def test_a_config_shapes_the_sandbox(provider, state_dir, tmp_path, monkeypatch):
    from inspect_ai.util import SandboxUserUnsupportedError

    monkeypatch.setenv("NOETA_SANDBOX_STATE_DIR", str(state_dir))
    text = "{user: 1234, sudo: false, memory: 256m, cpus: 0.5, egress: [example.com]}"
    (config := tmp_path / "noeta.yaml").write_text(text)
    with evals.environment(str(config)) as environment:
        assert shell(environment, "id -u") == "1234\n"
        with pytest.raises(SandboxUserUnsupportedError, match="sudo=True"):
            shell(environment, "id", user="root")
        made = provider.inspect(environment.box.id)
        assert (made.limits.memory, made.limits.cpus) == (256 * 1024**2, 0.5)
        assert made.egress == ("example.com",)


def test_an_eval_with_a_tool_that_inspect_injects(provider, state_dir, tmp_path):
    env = evals.variables(tmp_path, NOETA_SANDBOX_STATE_DIR=str(state_dir))
    said = run(*evals.eval_command("editing"), cwd=tmp_path, env=env)
    log = json.loads(next(tmp_path.glob("logs/*.json")).read_text())
    assert log["status"] == "success", said
    assert log["samples"][0]["scores"]["file_holds_target"]["answer"] == "42"
    assert provider.list() == []


def test_a_provisioner_is_found_by_its_variables(docker_engine, state_dir, monkeypatch):
    with running(state_dir=state_dir) as served, served.provider() as provider:
        monkeypatch.setenv("NOETA_SANDBOX_URL", served.url)
        monkeypatch.setenv("NOETA_SANDBOX_TOKEN", served.token)
        with evals.environment() as environment:
            assert shell(environment, "uname -n") == "sandbox\n"
            assert served.token not in asyncio.run(environment.connection()).command
            assert [info.sandbox_id for info in provider.list()] == [environment.box.id]
        assert provider.list() == []


def test_a_config_names_the_cluster(cluster, monkeypatch):
    from noeta_sandbox.inspect_ai import NoetaConfig

    with restricted_namespace() as namespace, KubernetesProvider(namespace=namespace) as provider:
        monkeypatch.setenv("NOETA_SANDBOX_NAMESPACE", namespace)
        # The test cluster enforces no network policy.
        with evals.environment(NoetaConfig(provider="kubernetes", egress="open")) as environment:
            assert shell(environment, "uname -n") == "sandbox\n"
            assert [info.sandbox_id for info in provider.list()] == [environment.box.id]
        assert provider.list() == []
