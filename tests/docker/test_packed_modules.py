"""The daemon's packed bytecode, for each of the two Pythons in our image."""

import pytest

from noeta_sandbox import DockerProvider
from noeta_sandbox_tools import wire

RUNTIME_PYTHON = f"{wire.RUNTIME}/python/start"
WHO_LOADS = """
import sys
launch, sys.version = sys.argv[1], sys.version + sys.argv[2]
sys.path.append(launch.rsplit("/", 2)[0])
from noeta_sandbox_tools.server import packed
with packed.Packed():
    import asyncio, h11, noeta_sandbox_tools.server.main as main
print(*{isinstance(module.__loader__, packed.Packed) for module in (asyncio, h11, main)})
"""


@pytest.fixture(scope="module")
def box(docker_engine, tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    with DockerProvider(state_dir=state) as provider, provider.sandbox() as box:
        yield box


@pytest.mark.parametrize(
    ("python", "launch"),
    [(wire.LAUNCH[0], wire.LAUNCH[-1]), (RUNTIME_PYTHON, wire.INJECTED_LAUNCH[-1])],
    ids=["ours", "injected"],
)
@pytest.mark.parametrize(("upgrade", "is_used"), [("", b"True\n"), ("+newer", b"False\n")])
def test_it_serves_only_the_python_that_packed_it(box, python, launch, upgrade, is_used):
    done = box.run([python, "-I", "-S", "-c", WHO_LOADS, launch, upgrade])

    assert done.stdout == is_used, done.stderr
