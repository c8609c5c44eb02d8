"""Whatever removes images does so on an engine of its own, since other tests need theirs."""

import io
import json
import os
import re

import pytest
from click.testing import CliRunner
from noeta.sdk import SandboxSpec

from noeta_sandbox import ConfigError, DockerProvider, Sandbox
from noeta_sandbox.cli import main
from noeta_sandbox.engines.docker import image, injection, pruning
from noeta_sandbox.engines.docker.api import connect
from noeta_sandbox.engines.docker.image import provenance
from noeta_sandbox.settings import DockerSettings
from tests.support.second_engine import SMALL, started

MEGABYTE = "head -c 1000000 /dev/urandom >"
BROWSER = "/opt/noeta-sandbox/browser"
OLD, OLDER = "noeta-sandbox:" + "1" * 16, "noeta-sandbox:" + "2" * 16


@pytest.fixture(scope="module")
def second_engine(docker_engine):
    with started() as engine:
        yield engine


@pytest.fixture
def api(second_engine, state_dir, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", second_engine.host)
    monkeypatch.setenv("NOETA_SANDBOX_STATE_DIR", str(state_dir))
    with connect() as api:
        yield api
        for container in api.containers(all=True):
            api.remove_container(container, force=True)
        for name in tags(api):
            api.remove_image(name)
        api.prune_images()
        for name in volumes(api):
            api.remove_volume(name)


def build(api, base, tag, *steps):
    recipe = io.BytesIO("\n".join([f"FROM {base}", *steps]).encode())
    events = list(api.build(fileobj=recipe, tag=tag, rm=True, decode=True, network_mode="none"))
    return [event["aux"]["ID"] for event in events if "aux" in event][-1]


def release(api, tag, base=SMALL, *, sized=False):
    """It begins and ends as our Dockerfile does. Sized ones share 1 MB, and have 1 MB each."""
    own = f"{os.urandom(4).hex()} && : '&& mkdir /opt/noeta-sandbox/runtime/site '"
    # A LABEL starts no container.
    steps = [f"RUN {MEGABYTE}/shared", f"RUN {MEGABYTE}/{own}"] if sized else [f'LABEL a="{own}"']
    return build(api, base, tag, "USER root", *steps, "USER 1000:1000")


def tags(api):
    return {name for each in api.images() for name in provenance.names_of(each)} - {SMALL}


def everything(api):
    return set(api.images(all=True, quiet=True)), tags(api), volumes(api)


def volumes(api):
    return {volume["Name"] for volume in api.volumes()["Volumes"] or []}


def runtime_volume(api, image_id):
    name = injection.volume_of(image_id)
    folder = api.create_volume(name, labels={injection.RUNTIME_LABEL: ""})["Mountpoint"]
    with open(f"{folder}/daemon", "wb") as file:
        file.write(bytes(3_000_000))
    return name


def prune(*options):
    done = CliRunner().invoke(main, ["prune", "--older-than=0", *options])
    assert done.exit_code == 0, done.output
    return done


def test_old_releases_go_with_all_that_was_derived_from_them_and_the_size_is_told(api):
    runtime_volume(api, release(api, image.default_tag(), sized=True))
    before = everything(api)
    runtime_volume(api, release(api, OLD, sized=True))
    for _ in range(2):  # as `build --refresh` does, which leaves the first without a name
        release(api, OLDER, sized=True)
    seal = "RUN : /opt/noeta-sandbox/lib/noeta_sandbox_tools/image/seal.sh"
    build(api, OLD, f"{OLD}-{'a' * 12}", "USER 0", seal, "ARG OWN_USER", "USER 1000:1000")
    pack = f"RUN mkdir {BROWSER} && {MEGABYTE}{BROWSER}/x && : -m noeta_sandbox_tools.image."
    stages = "USER root", f"{pack}browser_bundle", f"FROM {SMALL}"
    derived = f"noeta-sandbox-browser:small-1-{'b' * 12}"
    build(api, f"{OLD} AS bundle", derived, *stages, f"COPY --from=bundle {BROWSER} {BROWSER}")
    cluttered, used = everything(api), api.df()["LayersSize"]

    young = CliRunner().invoke(main, ["prune"])
    assert "add --older-than 0" in young.stderr
    planned = prune("--dry-run", "--json")
    assert prune("--only=set-aside").stderr == "Nothing to do.\n"
    assert everything(api) == cluttered

    done = prune("--json")
    assert everything(api) == before
    assert done.stdout == planned.stdout
    told = sum(row["size"] for row in json.loads(done.stdout))
    assert told == used - api.df()["LayersSize"] + 3_000_000
    assert done.stderr == "Freed 8 MB in 7 image(s) and volume(s).\n"


def test_what_is_the_users_or_in_use_stays(api, monkeypatch):
    named = [f"noeta-sandbox:{digit * 16}" for digit in "345678"]
    again, built_on, stopped, in_settings, lookalike, on_top = named
    for tag in (again, built_on, stopped, in_settings, f"{image.default_tag()}-386"):
        release(api, tag)
    api.tag(again, "mine", "1")
    build(api, built_on, None, "ENV mine=1")
    held = runtime_volume(api, release(api, OLD))  # as by another ledger's sandbox
    api.create_container(stopped, "true", host_config=api.create_host_config(binds=[f"{held}:/r"]))
    monkeypatch.setenv("NOETA_SANDBOX_IMAGE", in_settings)
    build(api, SMALL, lookalike, "ENV mine=2")
    api.create_volume(injection.volume_of("b" * 64))
    api.create_volume("mine", labels={injection.RUNTIME_LABEL: ""})
    nameless_base = build(api, SMALL, None, "ENV mine=3")
    before = everything(api)
    release(api, on_top, nameless_base)

    assert re.findall(r"(\S+) +freed", prune().stdout) == [on_top]
    assert everything(api) == before


def test_a_container_that_comes_between_the_look_and_the_removal_keeps_its_image(api, monkeypatch):
    volume = runtime_volume(api, release(api, OLD))
    before, mount = everything(api), api.create_host_config(binds=[f"{volume}:/r"])

    def start_meanwhile(self, *moments):
        api.create_container(OLD, "true", host_config=mount)
        return False

    monkeypatch.setattr(pruning.Pruning, "_is_young", start_meanwhile)
    assert prune().stdout == ""
    assert everything(api) == before


def test_a_record_keeps_the_image_of_its_daemon_for_as_long_as_it_can_be_forked(api, monkeypatch):
    release(api, OLD)
    build(api, SMALL, "mine:1", "USER root", "RUN rm /opt/noeta-sandbox/lib/*/launch.py")
    with DockerProvider(dial="exec", image="mine:1") as provider:
        with monkeypatch.context() as earlier:
            earlier.setattr(image, "default_tag", lambda: OLD)
            box = Sandbox(provider.allocate("task", SandboxSpec(image="")))
        box.run("echo kept >file")
        saved = provider.checkpoint(box.id)
        provider.stop(box.id)
        assert provider.prune_images(older_than=0) == []
        assert box.run("cat file").stdout == b"kept\n"
        provider.destroy(box.id)
        assert provider.prune_images(older_than=0) == []
        provider.delete_checkpoint(saved)
        assert [each.action for each in provider.prune_images(older_than=0)] == ["freed"] * 2
    assert (tags(api), volumes(api)) == ({"mine:1"}, set())


def test_the_steps_of_the_real_dockerfile_are_known_and_end_at_its_base(docker_engine):
    history = docker_engine.history(image.default_tag())
    base = docker_engine.history(DockerSettings.load().base_image)
    assert provenance.own_steps(history, named=False) == len(history) - len(base)


def test_a_bad_age_or_a_provider_with_no_images_is_refused(state_dir):
    with DockerProvider(state_dir=state_dir) as provider, pytest.raises(ConfigError, match="14d"):
        provider.prune_images(older_than="a while")
    done = CliRunner().invoke(
        main, ["prune", "--only=images"], env={"NOETA_SANDBOX_PROVIDER": "kubernetes"}
    )
    assert "only on Docker" in done.stderr
