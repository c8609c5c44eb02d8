"""`noeta-sandbox build --apt --pip`."""

import pytest
from click.testing import CliRunner

from noeta_sandbox.cli import main
from noeta_sandbox.engines.docker import image
from noeta_sandbox.engines.docker.image.provenance import own_steps
from noeta_sandbox.engines.kubernetes.images import Images
from noeta_sandbox.settings.kubernetes import KubernetesSettings


def build(*arguments):
    return CliRunner().invoke(main, ["build", *arguments])


@pytest.fixture(scope="module")
def extended(docker_engine):
    ours = image.find(docker_engine, image.default_tag())
    # One has a setuid program, and one adds a user. Debian's own `packaging` is in the image.
    done = build(
        *("--apt", "fuse3", "--apt", "redis-server"),
        *("--pip", "packaging>=24,<24.1", "--pip", "six==1.17.0; os_name != '$(exit 1)\"'"),
    )
    assert done.exit_code == 0, done.output
    [tag] = done.stdout.splitlines()
    assert "NOETA_SANDBOX_IMAGE" in done.stderr
    assert image.find(docker_engine, image.default_tag()) == ours
    yield tag
    docker_engine.remove_image(tag)


def test_a_sandbox_has_the_packages_and_is_as_locked_as_before(make_provider, extended):
    script = """
        redis-server --version | cut -c-12
        python -c 'import packaging, six; print(packaging.__version__, six.__version__)'
        id -un
        find /usr -type f -perm /6000; find ~ -user root
    """
    with make_provider(user="4321").sandbox(image=extended) as box:
        assert box.run(script).stdout.decode().splitlines() == [
            "Redis server",
            "24.0 1.17.0",
            "agent4321",
        ]


def test_both_engines_take_the_result_for_ours(docker_engine, extended):
    before, after = map(docker_engine.inspect_image, (image.default_tag(), extended))
    for key in ("Env", "User", "Entrypoint", "Cmd", "WorkingDir"):
        assert after["Config"][key] == before["Config"][key]
    added = len(docker_engine.history(extended)) - len(docker_engine.history(image.default_tag()))
    assert own_steps(docker_engine.history(extended), named=False) == added  # as `prune` sees it
    pushed = f"registry.example/team/{extended}"
    assert Images(KubernetesSettings.load(image=pushed)).to_inject(pushed) == ""


def test_a_package_that_cannot_be_had_is_named_and_leaves_no_image(docker_engine):
    tag = "noeta-test-packages:absent"
    done = build("--pip", "six==0.0.0.1", "--tag", tag)
    assert done.exit_code == 1
    error = done.stderr.partition("Error: ")[2]
    assert "No matching distribution found for six==0.0.0.1" in error
    assert "Check each package's name" in error
    assert image.find(docker_engine, tag) is None


def test_the_default_tag_cannot_be_given_to_it(docker_engine):
    done = build("--apt", "hello", "--tag", image.default_tag())
    assert done.exit_code == 1
    assert "default image" in done.stderr


@pytest.mark.parametrize(
    "option",
    [
        *(
            "--apt=",
            "--apt=a b",
            "--apt=git-",
            "--apt=-s",
            "--apt=~i",
            "--apt=a\n",
            "--apt=./a.deb",
        ),
        *("--pip=", "--pip=--pre"),
    ],
)
def test_what_names_no_package_is_refused(option):
    done = build(option)
    assert done.exit_code == 1
    assert f"Give {option[:5]} once for each" in done.stderr


def test_the_steps_and_so_the_tag_follow_the_packages_but_not_their_order():
    steps = image.Packages(apt=("g++", "libc6:i386=2.41-1")).steps()
    assert steps == image.Packages(apt=("libc6:i386=2.41-1", "g++", "g++")).steps()
    assert steps != image.Packages(apt=("g++",)).steps() != image.Packages(pip=("g++",)).steps()
