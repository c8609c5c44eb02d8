"""An older copy of the ledger is put back."""

import json

import pytest
from click.testing import CliRunner

from noeta_sandbox import SandboxGone
from noeta_sandbox.cli import main
from tests.support.providers import eventually, state_of
from tests.support.stock import Stock, allocate
from tests.support.stores import on_disk
from tests.support.world import backup, put_back


@pytest.fixture
def cli(state_dir):
    def invoke(*arguments):
        result = CliRunner().invoke(
            main, arguments, env={"NOETA_SANDBOX_STATE_DIR": str(state_dir)}
        )
        assert result.exit_code == 0, result.output
        return result

    return invoke


def test_newer_work_is_set_aside_until_its_ledger_returns_or_a_prune(
    provider, state_dir, cli, docker_engine
):
    older = backup(state_dir)
    box = allocate(provider)
    box.out("echo work >file")
    saved = provider.checkpoint(box.id)
    provider.close()
    newer = backup(state_dir)

    put_back(state_dir, older)
    assert [reaped.action for reaped in provider.reap()] == ["set aside"] * 2
    assert provider.reap() == []
    assert docker_engine.inspect_container(f"noeta-{box.id}")["State"]["Running"] is False
    listed = cli("ls")
    assert [box.id, "set-aside"] == listed.stdout.splitlines()[1].split()[:2]
    assert "1 sandbox(es) and 1 checkpoint(s)" in listed.stderr
    assert "1 sandbox(es) and 1 checkpoint(s)" in cli("doctor").stdout
    with pytest.raises(SandboxGone, match="no record"):
        provider.attach(box.id)
    provider.close()

    put_back(state_dir, newer)
    assert provider.reap() == provider.prune() == []
    box = Stock(provider.attach(box.id))
    assert box.out("cat file; rm file").endswith("work")
    provider.restore(box.id, saved)
    assert box.out("cat file") == "work"
    provider.close()

    put_back(state_dir, older)
    planned = json.loads(cli("prune", "--only=set-aside", "--dry-run", "--json").stdout)
    assert state_of(provider, box.id) == "set-aside"
    assert json.loads(cli("prune", "--only=set-aside", "--json").stdout) == planned
    assert (provider.list(), on_disk(state_dir)) == ([], [])


@pytest.mark.parametrize("stopped", [False, True])
def test_a_claimed_member_does_not_return_to_the_pool(make_provider, state_dir, stopped):
    provider = make_provider(pool_size=1)
    [member] = eventually(lambda: [i.sandbox_id for i in provider.list() if i.state == "warm"])
    older = backup(state_dir)
    box = allocate(provider)
    assert (box.id, box.out("echo private | tee file")) == (member, "private")
    if stopped:
        provider.release("task")
    provider.close()

    put_back(state_dir, older)
    assert allocate(provider, "stranger").out("ls") == ""
    assert {info.sandbox_id: info.task_id for info in provider.list()}[member] == "recovered"
    assert Stock(provider.attach(member)).out("cat file").endswith("private")


def test_a_sandbox_from_the_pool_keeps_its_own_retain(make_provider, state_dir):
    hasty = make_provider(retain="1h")
    older = backup(state_dir)
    hasty.close()
    with make_provider(pool_size=1, retain="30d") as provider:
        [member] = eventually(lambda: [i.sandbox_id for i in provider.list() if i.state == "warm"])
        assert allocate(provider).id == member

    put_back(state_dir, older)
    [info] = hasty.list()
    assert (info.expires_at - info.last_used_at).days == 30
    hasty.prune()


def test_an_image_made_from_a_sandbox_does_not_pass_its_mark_on(make_provider, docker_engine):
    """Or each new member of the pool would be kept as somebody's, and another made."""
    image = docker_engine.commit(f"noeta-{allocate(make_provider()).id}")["Id"]
    try:
        with make_provider(pool_size=1, image=image) as provider:
            [member] = eventually(
                lambda: [info.sandbox_id for info in provider.list() if info.state == "warm"]
            )
            assert allocate(provider, "second").id == member
            provider.destroy(member)
    finally:
        docker_engine.remove_image(image, force=True)
