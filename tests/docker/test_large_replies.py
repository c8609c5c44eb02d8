"""Nothing that the agent makes, or the caller sends, may fill the daemon's memory."""

import hashlib
import random

import pytest

from noeta_sandbox import DockerProvider, Sandbox, SandboxError
from noeta_sandbox.api.access import Access
from noeta_sandbox.calls.pipes import Pipe
from noeta_sandbox.integrations.noeta.adapters import NativeExecEnv
from tests.support.providers import cleaned_up
from tests.support.stock import WORKSPACE, allocate

COUNT = 200_000
# Links are made faster than files. The kernel allows 65,000 to one.
FILL = f"""
import os
os.mkdir("many")
for n in range({COUNT}):
    if n % 50_000:
        os.link(first, f"many/{{n:06}}")
    else:
        open(first := f"many/{{n:06}}", "w").close()
"""


@pytest.fixture(scope="module")
def small(docker_engine, tmp_path_factory):
    with cleaned_up(DockerProvider, state_dir=tmp_path_factory.mktemp("state")) as make_provider:
        yield allocate(make_provider(), resources={"memory": "64m"})


@pytest.fixture
def box(small):
    """Afterwards, its processes must still be there."""
    box = Sandbox(small.handle)
    box.run("sleep 7600 &")
    yield box
    assert box.run("pkill sleep").exit_code == 0


@pytest.fixture(scope="module")
def many(small):
    assert Sandbox(small.handle).run(["python3", "-c", FILL]).exit_code == 0
    return [f"/workspace/many/{n:06}" for n in range(COUNT)]


def test_a_huge_folder_is_listed_in_order(box, many):
    assert [entry.path for entry in box.files.list("many")] == many


def test_a_huge_folder_is_searched(box, many):
    assert sorted(box.files.glob("**/0*")) == many[:100_000]
    found = NativeExecEnv(box.handle).tree_snapshot([WORKSPACE / "many"], content_name="000001")
    assert (len(found.files), found.contents) == (COUNT, {WORKSPACE / "many/000001": b""})


def test_a_listing_beyond_one_reply_is_refused_with_the_remedy(box, many):
    with pytest.raises(OSError, match=r"longer than 32 MiB.*`glob`"):
        box.files.list("./" * 1000 + "many")


def test_a_huge_folder_is_removed(box, many):
    box.files.remove("many", recursive=True)
    assert box.files.glob("many") == []


def test_the_sdks_adapter_writes_and_reads_its_largest_files(box, small):
    content = random.Random(0).randbytes(45 * 1024**2)
    small.env.write_bytes(WORKSPACE / "large", content)
    assert small.out("sha256sum <large").split()[0] == hashlib.sha256(content).hexdigest()
    small.out("truncate -s 22M large; yes 'é😀 and so on' | head -n 1500000 >text")
    is_same = small.env.read_bytes(WORKSPACE / "large") == content[: 22 * 1024**2]
    assert is_same
    is_same = small.env.read_text(WORKSPACE / "text") == "é😀 and so on\n" * 1_500_000
    assert is_same


def test_a_huge_command_is_refused_with_the_remedy(box):
    # A comment, since bash needs more than this sandbox's memory for a word of that size.
    script = f"# 😀{'x' * 4_000_000}\necho whole"
    assert box.run(script).stdout == b"whole\n"
    with pytest.raises(SandboxError, match=r"at most 4 MiB.*to a file"):
        box.run(script * 12)


def test_a_huge_write_to_a_pipe_is_refused(box):
    pipe = Pipe(Access.of(box.handle).link, input=True)
    pipe.close()
    with pytest.raises(SandboxError, match="at most 4 MiB"):
        pipe.write(bytes(64 * 1024**2))
