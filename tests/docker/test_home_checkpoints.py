from noeta_sandbox.engines.docker.engine import container_name
from tests.support.manifests import entries
from tests.support.stock import allocate


def test_a_home_is_saved_beside_others_private_files_and_a_live_browser(
    make_provider, docker_engine
):
    provider = make_provider(user="4321:4321")
    box = allocate(provider)
    left = "cd /home/agent; echo x >public; umask 77; echo x >private; mkdir closed"
    made = docker_engine.exec_create(container_name(box.id), ["sh", "-c", left], user="1000")
    docker_engine.exec_start(made)
    assert box.out("echo mine >~/mine; stat -c %u ~/private ~/closed").split() == ["1000"] * 2
    box.browser.navigate("data:text/html,<h1>Still open</h1>")
    saved = provider.checkpoint(box.id, home=True)
    found = entries(provider, saved, "home")
    assert {path for path in found if not path.startswith(".")} == {"mine", "public"}
    assert not any("Cookies" in path for path in found)
    box.out("echo later >~/mine")
    provider.restore(box.id, saved)
    assert box.out("cat ~/mine; ls ~").split() == ["mine", "closed", "mine", "private", "public"]
    assert "Still open" in box.browser.extract()
