import io
from pathlib import Path

import pytest
from noeta.sdk import SandboxSpec

from noeta_sandbox import ConfigError, RemoteProvider, Sandbox, sandboxed_client
from tests.support.stock import spec
from tests.support.world import World


@pytest.fixture
def provider(tmp_path):
    with World().provider(tmp_path) as provider:
        yield provider


@pytest.fixture
def box(provider):
    return Sandbox(provider.allocate("task", spec()))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p, b: p.destroy(b.handle), "`sandbox_id` of destroy.*Give its `sandbox_id`"),
        (lambda p, b: p.stop(b), "`sandbox_id` of stop.*not Sandbox. Give its `id`"),
        (lambda p, b: p.history("\udcff"), "`sandbox_id`.*not UTF-8"),
        (lambda p, b: p.release(None), "`root_task_id` of release.* must be text, not None"),
        (lambda p, b: p.attach(b.handle), "`exec_env_ref`"),
        (lambda p, b: p.reap(dry_run="no"), "`dry_run`.*True or False"),
        (lambda p, b: p.allocate("task", "python:3"), "`spec`.*a SandboxSpec"),
        (lambda p, b: p.allocate("task", SandboxSpec("", env=["A=1"])), "`env` must be a dict"),
        (lambda p, b: p.sandbox(mounts=["./a:/a"]).__enter__(), "`mounts`.*list of MountSpec"),
        (lambda p, b: b.run("true", timeout="30s"), "`timeout` of run.*a number"),
        (lambda p, b: b.run(b"true"), "`command`"),
        (lambda p, b: b.run("cat", stdin=io.StringIO()), "`stdin`.*a binary file"),
        (lambda p, b: b.restore(None), "`checkpoint` of restore.*a Checkpoint or text"),
        (lambda p, b: b.url("8000"), "`port`.*whole number"),
        (lambda p, b: b.files.write("a", 1), "`content`"),
        (lambda p, b: b.files.read(None), "`path`"),
        (lambda p, b: sandboxed_client("Be brief.", sandbox=p), "`options`.*Options"),
        (lambda p, b: b.jobs.kill(3), "`job`"),
        (lambda p, b: b.browser.click(object()), "`index`"),
        (lambda p, b: RemoteProvider("http://127.0.0.1:9", token="t").stop(b), "`sandbox_id`"),
    ],
)
def test_a_wrong_argument_is_named_and_changes_nothing(provider, box, mistake, message):
    with pytest.raises(ConfigError, match=message):
        mistake(provider, box)
    assert [(info.sandbox_id, info.state) for info in provider.list()] == [(box.id, "running")]


def test_what_a_method_can_use_still_passes(provider, box):
    for content in (bytearray(b"a"), memoryview(b"a"), io.BytesIO(b"a"), iter([b"a"])):
        box.files.write(Path("file"), content, parents=1)
    with provider.sandbox(image=None, mounts=iter(()), env={"N": 1}) as other:
        assert other.checkpoint(None).label == ""


def test_an_empty_value_stands_for_an_option_that_is_off(provider):
    assert provider.reap(dry_run="") == []  # from a variable that is not set
    with provider.sandbox(env=(), checkpoint=False) as box:  # from `resume and saved`
        assert provider.checkpoints(box.id) == []
