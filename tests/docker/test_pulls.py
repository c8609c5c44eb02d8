import io
import json
import os
import threading

import pytest
from click.testing import CliRunner

from noeta_sandbox.cli import main
from noeta_sandbox.engines.docker import image
from noeta_sandbox.engines.docker.image import building
from noeta_sandbox.errors import ImageError
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox_tools.wire.packing import small_tar
from tests.support.registry import PASSWORD, USER, Registry, basic


@pytest.fixture
def registry(docker_engine):
    with Registry() as registry:
        registry.publish("latest")
        registry.publish("old")
        threading.Thread(target=registry.serve_forever, args=[0.01]).start()
        yield registry
        registry.shutdown()
    for pulled in set(docker_engine.images(f"{registry.address}/app", quiet=True)):
        docker_engine.remove_image(pulled, force=True)


@pytest.fixture(autouse=True)
def configure(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return lambda **config: (tmp_path / "config.json").write_text(json.dumps(config))


@pytest.fixture
def log_in(configure, registry):
    return lambda password=PASSWORD: configure(
        auths={registry.address: {"auth": basic(USER, password)}}
    )


@pytest.fixture
def install_helper(tmp_path, monkeypatch):
    def install(script):
        helper = tmp_path / "docker-credential-test"
        helper.write_text(f"#!/bin/sh\n{script}\n")
        helper.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return install


@pytest.fixture
def pull(docker_engine, registry):
    return lambda suffix="": image.resolve(
        docker_engine, f"{registry.address}/app{suffix}", DockerSettings.load()
    )


def test_a_name_without_a_tag_pulls_only_latest(docker_engine, registry, log_in, pull):
    log_in()
    pulled = pull()
    found = docker_engine.images(f"{registry.address}/app")
    assert [(i["Id"], i["RepoTags"]) for i in found] == [
        (pulled, [f"{registry.address}/app:latest"])
    ]


@pytest.mark.parametrize("tag", ["", ":latest"])
def test_a_digest_decides_what_is_pulled_once(docker_engine, registry, log_in, pull, tag, capsys):
    log_in()
    digest = registry.digests["old"]
    pulled = pull(f"{tag}@{digest}")
    assert docker_engine.inspect_image(pulled)["RepoDigests"] == [
        f"{registry.address}/app@{digest}"
    ]
    assert pull(f"{tag}@{digest}") == pulled
    assert capsys.readouterr().err.count("pulling the image") == 1


def test_a_pull_reports_layers_and_bytes_on_stderr(log_in, pull, capsys):
    log_in()
    pull()
    output, errors = capsys.readouterr()
    assert output == ""
    assert errors.endswith("/app: 2 of 2 layers, 2.0 MiB\n")


def test_without_a_login_the_error_says_how_to_log_in(registry, pull):
    with pytest.raises(ImageError, match=f"private, run `docker login {registry.address}`"):
        pull()


def test_a_refused_login_is_named_and_a_new_one_is_used_at_once(log_in, pull):
    log_in("expired")
    with pytest.raises(ImageError, match="refused your login"):
        pull()
    log_in()
    assert pull()


def test_docker_config_hides_the_logins_in_the_home_folder(log_in, pull, tmp_path, monkeypatch):
    log_in()
    (tmp_path / ".docker").mkdir()
    (tmp_path / "config.json").rename(tmp_path / ".docker/config.json")
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ImageError, match="docker login"):
        pull()
    monkeypatch.delenv("DOCKER_CONFIG")
    assert pull()


@pytest.mark.parametrize("key", ["credsStore", "credHelpers"])
def test_a_credential_helper_gives_the_login(registry, configure, install_helper, pull, key):
    login = json.dumps({"Username": USER, "Secret": PASSWORD})
    install_helper(f"""[ "$1 $(cat)" = 'get {registry.address}' ] && echo '{login}'""")
    configure(**{key: "test" if key == "credsStore" else {registry.address: "test"}})
    assert pull()


def test_a_missing_helper_is_named_but_stops_no_public_pull(registry, configure, pull):
    configure(credsStore="absent")
    with pytest.raises(ImageError, match="docker-credential-absent, which is not on PATH"):
        pull()
    registry.private = False
    assert pull()


@pytest.mark.parametrize("status", [0, 1])
def test_a_broken_helper_is_named_without_its_output(configure, install_helper, pull, status):
    install_helper(f"echo '{PASSWORD}'; exit {status}")
    configure(credsStore="test")
    with pytest.raises(ImageError, match="docker-credential-test failed") as caught:
        pull()
    assert PASSWORD not in str(caught.value)


def test_a_malformed_login_is_named(registry, configure, pull):
    configure(auths={registry.address: {"auth": "not base64"}})
    with pytest.raises(ImageError, match=r"config\.json are malformed"):
        pull()


def test_a_registry_cannot_drive_the_terminal(registry, log_in, pull):
    log_in()
    registry.excuse = "\x1b[2Jgone"
    with pytest.raises(ImageError, match="gone") as caught:
        pull(":absent")
    assert "\x1b" not in str(caught.value)


def test_a_base_is_pulled_with_its_login_whatever_other_helpers_lack(
    docker_engine, registry, configure
):
    configure(
        auths={registry.address: {"auth": basic(USER, PASSWORD)}},
        credHelpers={"other.invalid": "absent"},
    )
    done = CliRunner().invoke(main, ["build", "--base", f"{registry.address}/app:old"])
    assert done.exit_code == 0, done.output
    docker_engine.remove_image(done.stdout.strip())
    assert done.stdout.startswith("noeta-sandbox-browser:app-old-")
    assert "2 of 2 layers" in done.stderr


@pytest.fixture
def build_from(docker_engine, monkeypatch):
    """Runs `build` with a Dockerfile of one step, since ours takes minutes without the cache."""
    tag, built = f"noeta-test:{os.urandom(8).hex()}", []
    recipe = f"ARG BASE_IMAGE\nFROM $BASE_IMAGE\nLABEL test={tag}".encode()
    monkeypatch.setattr(building, "context", lambda: (tag, small_tar({"Dockerfile": recipe})))

    def build(base, *options):
        done = CliRunner().invoke(main, ["build", *options], env={"NOETA_SANDBOX_BASE_IMAGE": base})
        assert done.exit_code == 0, done.output
        built.append(docker_engine.inspect_image(tag))
        return built[-1]["Id"], built[-1]["RootFS"], done.stderr

    yield build
    for image_id in {found["Id"] for found in built}:
        docker_engine.remove_image(image_id, force=True, noprune=True)


def test_refresh_takes_the_registrys_current_base_and_later_builds_keep_it(registry, build_from):
    registry.private, base = False, f"{registry.address}/app:latest"
    first, old_layers, _ = build_from(base)
    registry.publish("latest")
    assert build_from(base)[0] == first
    refreshed, layers, _ = build_from(base, "--refresh")
    assert layers != old_layers
    assert build_from(base)[0] == refreshed


def test_refresh_skips_the_cache_even_if_the_base_cannot_be_pulled(registry, build_from):
    registry.private, base = False, f"{registry.address}/app:latest"
    first, layers, _ = build_from(base)
    registry.private = True
    refreshed, same_layers, said = build_from(base, "--refresh")
    assert (refreshed != first, same_layers) == (True, layers)
    assert "Could not pull" in said
    assert build_from(base)[0] == refreshed


def test_refresh_does_not_pull_over_a_base_that_was_made_here(docker_engine, registry, build_from):
    registry.private, base = False, f"{registry.address}/app:latest"
    recipe = io.BytesIO(f"FROM scratch\nLABEL test={registry.address}".encode())
    list(docker_engine.build(fileobj=recipe, tag=base, rm=True))
    mine = image.find(docker_engine, base)
    assert "came from no registry" in build_from(base, "--refresh")[2]
    assert image.find(docker_engine, base) == mine
