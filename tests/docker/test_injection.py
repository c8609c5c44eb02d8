from concurrent.futures import ThreadPoolExecutor

import pytest
from noeta.sdk import MountSpec

from noeta_sandbox import ImageError, Sandbox
from noeta_sandbox.engines.docker import image
from noeta_sandbox.engines.docker.accounts import Accounts
from noeta_sandbox_tools.wire import RUNTIME
from tests.support.images import derived_image, users_image
from tests.support.stock import WORKSPACE, allocate

ACCOUNTS = Accounts(b"root:x:0:0::/root:/bin/sh\napp:x:7:8::/app:/bin/sh", b"staff:x:50:\n")


def test_racing_first_uses_fill_the_volume_and_no_image_seeds_it(
    provider, docker_engine, monkeypatch
):
    base = users_image(docker_engine, "no-python")
    seed = f"RUN mkdir -p {RUNTIME} && ln -s /bin/false {RUNTIME}/start"
    # An image id of its own gives this test a volume of its own.
    with derived_image(docker_engine) as ours, derived_image(docker_engine, seed, base=base) as own:
        monkeypatch.setattr(image, "default_tag", lambda: ours)
        volume = f"noeta-runtime-{image.find(docker_engine, ours)[7:23]}"
        with ThreadPoolExecutor() as pool:
            boxes = list(pool.map(lambda n: allocate(provider, str(n), image=own), range(4)))
        for box in boxes:
            assert box.out("echo a | rg a") == "a"
            provider.destroy(box.id)
        docker_engine.remove_volume(volume)


def test_an_image_on_ours_with_another_entrypoint_keeps_its_browser(provider, docker_engine):
    with derived_image(docker_engine, 'ENTRYPOINT ["/bin/false"]') as own:
        box = allocate(provider, image=own)
        box.out("echo '<title>Still here</title>' >page.html")
        assert "Still here" in box.browser.navigate("file:///workspace/page.html")
        provider.destroy(box.id)


def test_what_an_image_preloads_reaches_its_programs_and_none_of_ours(provider, docker_engine):
    box = Sandbox(allocate(provider, image=users_image(docker_engine, "awkward")).handle)
    done = box.run(["env"])
    assert {b"LD_PRELOAD=/absent.so", b"odd.name=1"} <= set(done.stdout.split())
    assert b"/absent-too.so" in done.stderr
    assert box.run(["rg", "--files"]).stderr == b""
    assert "absent" not in provider.logs(box.id)


def test_a_talkative_bash_env_does_not_spoil_a_read(provider):
    box = allocate(provider, env={"BASH_ENV": "/workspace/greeting"})
    box.env.write_bytes(WORKSPACE / "greeting", b"echo hello")
    assert box.env.read_bytes(WORKSPACE / "greeting") == b"echo hello"


def test_an_images_project_is_writable_and_a_volume_hides_it(provider, docker_engine):
    awkward = users_image(docker_engine, "awkward")
    assert allocate(provider, image=awkward).run("echo more >>project").returncode == 0
    volume = docker_engine.create_volume()["Name"]
    box = allocate(provider, image=awkward, mounts=[MountSpec(volume, "/workspace", kind="volume")])
    assert box.out("touch new && tool $(id -u) $(ls)").endswith("\n1000 new")
    provider.destroy(box.id)
    docker_engine.remove_volume(volume)


@pytest.mark.parametrize(
    ("user", "numeric"),
    [("app", "7:8"), ("7", "7:8"), ("9", "9:0"), ("app:staff", "7:50"), ("9:11", "9:11")],
)
def test_every_spelling_of_a_user(user, numeric):
    assert ACCOUNTS.numeric(user) == numeric


@pytest.mark.parametrize("user", ["nobody", "app:nogroup"])
def test_a_user_that_the_image_does_not_know(user):
    with pytest.raises(ImageError, match="Set `user`"):
        ACCOUNTS.numeric(user)


def test_a_name_is_added_on_a_line_of_its_own_and_never_to_a_symlink():
    assert Accounts(b"root:x:0:0::/:/bin/sh", None).files_naming("5:6") == {
        "/etc/passwd": b"root:x:0:0::/:/bin/sh\nagent5:x:5:6::/home/agent:/bin/bash\n"
    }
