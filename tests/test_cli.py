import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from noeta.sdk import SandboxSpec

from noeta_sandbox import DockerProvider
from noeta_sandbox.cli.trials.basics import browser
from noeta_sandbox.cli.trials.bench import Bench
from noeta_sandbox.engines.docker import image
from tests.support.images import derived_image, users_image
from tests.support.providers import cleaned_up, eventually
from tests.support.provisioners import running


@pytest.fixture
def cli(tmp_path):
    def run(*arguments, **env):
        return subprocess.run(
            [sys.executable, "-m", "noeta_sandbox", *arguments],
            cwd=tmp_path,
            env=os.environ | {"NOETA_SANDBOX_STATE_DIR": str(tmp_path / "state")} | env,
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def no_engine(tmp_path):
    return {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}


def findings(done):
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


def sandboxes_left(tmp_path):
    with DockerProvider(state_dir=tmp_path / "state") as provider:
        return provider.list()


def test_help_lists_the_commands_without_loading_docker_or_the_sdk(cli):
    done = cli("--help", PYTHONPROFILEIMPORTTIME="1")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert {"build", "demo", "doctor"} <= set(done.stdout.split())
    assert "click" in loaded
    assert not loaded & {"docker", "kubernetes", "noeta"}


@pytest.mark.parametrize("command", ["build", "demo"])
def test_a_missing_engine_is_one_message_with_a_remedy(cli, no_engine, command):
    done = cli(command, **no_engine)
    assert done.returncode == 1
    [message] = done.stderr.splitlines()
    assert "no Docker engine answers" in message
    assert "Start Docker" in message


def test_a_bad_setting_is_named(cli):
    done = cli("build", NOETA_SANDBOX_RETAIN="a while")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Bad setting 'retain'")


def test_build_shows_progress_and_prints_only_the_tag(cli, docker_engine):
    done = cli("build")
    assert done.stdout == f"{image.default_tag()}\n", done.stderr
    assert "building the image" in done.stderr
    assert "Step 1/" not in done.stderr
    assert "Step 1/" in Path(done.stderr.rpartition("Log: ")[2].strip()).read_text()
    assert image.find(docker_engine, image.default_tag())


def test_build_uses_the_base_that_it_is_given(cli, docker_engine):
    done = cli("build", "--base", "Malformed:a:b")
    assert done.returncode == 1
    assert "Malformed:a:b" in done.stderr


def test_build_can_give_the_default_image_a_second_name(cli, docker_engine):
    tag = f"noeta-test:{os.urandom(8).hex()}"
    done = cli("build", "--tag", tag)
    assert done.stdout == f"{tag}\n", done.stderr
    try:
        assert image.find(docker_engine, tag) == image.find(docker_engine, image.default_tag())
    finally:
        docker_engine.remove_image(tag)


def test_doctor_passes_on_a_working_engine_and_leaves_nothing(cli, docker_engine, tmp_path):
    cli("build").check_returncode()
    done = cli("doctor", "--json")
    assert {check["status"] for check in findings(done).values()} == {"ok"}, done.stdout
    assert findings(done)["separation"]["detail"] == "one sandbox cannot reach another"
    assert re.match(r"Chromium is \d+ day", findings(done)["browser"]["detail"])
    assert {"limits", "folder", "wake", "memory"} <= findings(done).keys()
    assert done.returncode == 0
    assert sandboxes_left(tmp_path) == []
    assert not list(tmp_path.glob("state/doctor-*"))


def test_doctor_leaves_nothing_after_ctrl_c(docker_engine, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "noeta_sandbox", "doctor"],
        env=os.environ | {"NOETA_SANDBOX_STATE_DIR": str(tmp_path / "state")},
        stdout=subprocess.PIPE,
    ) as doctor:
        # One sandbox runs, and the one for this folder is being made.
        eventually(lambda: list(tmp_path.glob("state/doctor-*/given")), 120)
        doctor.send_signal(signal.SIGINT)
        assert doctor.wait() == 130
    assert sandboxes_left(tmp_path) == []
    assert not list(tmp_path.glob("state/doctor-*"))


def test_doctor_reports_each_independent_fault_and_skips_the_rest(cli, no_engine, tmp_path):
    (tmp_path / "state").write_text("a file in the folder's place")
    done = cli("doctor", "--json", **no_engine)
    found = findings(done)
    assert done.returncode == 1
    assert "Start Docker" in found["engine"]["detail"]
    assert "NOETA_SANDBOX_STATE_DIR" in found["state folder"]["detail"]
    assert found["round trip"]["status"] == "skipped"


def test_doctor_says_how_to_get_a_missing_image(cli, docker_engine):
    done = cli("doctor", NOETA_SANDBOX_IMAGE="absent-image:1")
    assert done.returncode == 1
    assert "docker pull absent-image:1" in done.stdout


def test_doctor_passes_an_image_without_our_programs(cli, docker_engine):
    done = cli("doctor", "--json", NOETA_SANDBOX_IMAGE=users_image(docker_engine, "no-python"))
    assert findings(done)["separation"]["detail"] == "one sandbox cannot reach another"
    assert done.returncode == 0, done.stdout
    assert "has none" in findings(done)["browser"]["detail"]


@pytest.mark.parametrize("days", [30, 31])
def test_the_browser_check_warns_of_a_chromium_over_30_days_old(docker_engine, monkeypatch, days):
    with derived_image(
        docker_engine, f"RUN touch -d '{days} days ago' /usr/lib/chromium/*.pak"
    ) as old:
        monkeypatch.setenv("NOETA_SANDBOX_IMAGE", old)
        with Bench() as bench:
            detail = browser(bench)
    assert detail.startswith(f"Chromium is {days} day(s) old")
    assert ("build --refresh" in detail) == (days > 30)


def test_demo_rewinds_a_wrecked_site_and_leaves_only_a_screenshot(cli, docker_engine, tmp_path):
    done = cli("demo", "--output", "my results")
    assert done.returncode == 0, done.stderr
    screenshot = tmp_path / "my results/screenshot.png"
    assert screenshot.read_bytes().startswith(b"\x89PNG")
    assert str(screenshot) in done.stdout
    whole = "Site:  Guest book | Welcome, Ada Lovelace!"
    sites = [line for line in done.stdout.splitlines() if line.startswith("Site:")]
    assert sites == [whole, "Site:  Nothing here", whole]
    # Of the 40 lines of a first `make demo`, the set-up takes 4, the build 5 and a warning 1.
    assert len(done.stdout.splitlines()) <= 30
    assert sandboxes_left(tmp_path) == []


def test_demo_and_doctor_use_the_provisioner_that_is_set(cli, docker_engine, no_engine, tmp_path):
    # One shell's variables, for the provisioner and for its clients.
    with running(state_dir=tmp_path / "served", url="https://provisioner.invalid") as served:
        client = no_engine | {"NOETA_SANDBOX_URL": served.url, "NOETA_SANDBOX_TOKEN": served.token}
        examined = cli("doctor", "--json", **client)
        assert {each["status"] for each in findings(examined).values()} == {"ok"}, examined.stdout
        assert "pulled back" in findings(examined)["folder"]["detail"]
        shown = cli("demo", "--output=~/results", HOME=str(tmp_path / "home"), **client)
        assert shown.returncode == 0, shown.stderr
        assert (tmp_path / "home/results/screenshot.png").exists()
        with served.provider() as provider:
            assert provider.list() == []


def test_a_command_runs_the_reaper_if_its_interval_is_set(cli, docker_engine, tmp_path):
    with cleaned_up(DockerProvider, state_dir=tmp_path / "state", reap_interval=0) as make:
        provider = make(retain=0.1)
        provider.allocate("expiring", SandboxSpec(image=""))
        provider.release("expiring")
        assert provider.list()
        cli("run", "sleep 2", NOETA_SANDBOX_REAP_INTERVAL="100ms").check_returncode()
        assert provider.list() == []
