import pytest

from noeta_sandbox import CheckpointError, ConfigError
from tests.support.stock import Stock, allocate, spec

FILL = (
    "mkdir -p empty deep/er sealed; echo one >deep/er/file; echo '#!' >'a script'; touch sealed/x;"
    " chmod 750 'a script'; chmod 555 sealed; ln -s deep/er/file link; ln -s /etc/passwd out"
)
LISTING = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; cat link"


def test_restore_puts_everything_back_and_can_itself_be_undone(provider):
    box = allocate(provider)
    first_state = box.out(f"{FILL}; {LISTING}")
    first = provider.checkpoint(box.id, label="it's <first>")
    second_state = box.out(f"rmdir empty; echo two >link; mkdir -m 0500 new; {LISTING}")

    replaced = provider.restore(box.id, first)
    assert box.out(LISTING) == first_state
    assert provider.checkpoints(box.id) == [first, replaced]
    assert first.label == "it's <first>"
    provider.restore(box.id, replaced.checkpoint_id)
    assert box.out(LISTING) == second_state
    assert [entry.kind for entry in provider.history(box.id)][-3:] == [
        "checkpointed",
        "restoring",
        "restored",
    ]


@pytest.mark.slow
def test_a_new_sandbox_starts_from_the_checkpoint_of_a_destroyed_one(provider, tmp_path):
    box = allocate(provider, "source")
    state = box.out(f"{FILL}; {LISTING}")
    provider.release("source")
    checkpoint = provider.checkpoint(box.id)
    provider.destroy(box.id)
    provider.reap()
    assert Stock(provider.allocate("copy", spec(), checkpoint=checkpoint)).out(LISTING) == state
    with pytest.raises(ConfigError):
        provider.allocate("both", spec(workspace=tmp_path), checkpoint=checkpoint)


def test_a_workspace_that_its_owner_has_locked_is_saved_and_restored(provider):
    box = allocate(provider)
    box.out("mkdir d; echo 1 >d/file")
    saved = provider.checkpoint(box.id)
    box.out("echo 2 >d/file; chmod 0 d/file d; chmod 0 . || :")
    replaced = provider.restore(box.id, saved)
    assert box.out("cat d/file") == "1"
    provider.restore(box.id, replaced)
    assert box.out("stat -c %a d; chmod 700 d; stat -c %a d/file").split() == ["0", "0"]
    assert box.out("chmod 600 d/file; cat d/file") == "2"


def test_a_deleted_or_unknown_checkpoint_changes_nothing(provider, box):
    checkpoint = provider.checkpoint(box.id)
    provider.delete_checkpoint(checkpoint)
    for missing in (checkpoint, "nonsense", "../../etc.1"):
        with pytest.raises(CheckpointError, match="There is no checkpoint"):
            provider.restore(box.id, missing)
    assert provider.checkpoints(box.id) == []


@pytest.mark.sites("process", "remote", "kubernetes")
def test_several_are_deleted_in_one_commit(provider):
    box = allocate(provider)
    kept, *others = (provider.checkpoint(box.id).checkpoint_id for _ in range(4))
    for _ in range(2):
        provider._backend.delete_checkpoints(box.id, [*others, "nonsense"])
    assert [each.checkpoint_id for each in provider.checkpoints(box.id)] == [kept]
    deletions = [e.detail for e in provider.history(box.id) if e.kind == "checkpoint deleted"]
    assert deletions == [f"{others[0]} and 2 more"]


def test_a_revert_undoes_its_steps_and_keeps_what_came_between(provider):
    box, backend, steps = allocate(provider), provider._backend, []
    box.out(r"echo 0 | tee ours both $'caf\351' ~/setting >/dev/null")
    for work, between in [
        (r"echo 1 | tee ours both $'caf\351' ~/setting", r"echo user | tee both $'caf\351'"),
        ("mkdir made; touch made/ours ~/new", "touch made/theirs"),
    ]:
        before = backend.checkpoint(box.id, "", home=True)
        box.out(f"({work}) >/dev/null")
        after = backend.checkpoint(box.id, "", home=True)
        box.out(f"({between}) >/dev/null")
        steps.append((before.checkpoint_id, after.checkpoint_id))
    state = "cat ours both ~/setting; ls made; ls ~"
    done = backend.revert(box.id, steps, "undo", "a mark")
    assert box.out(state).split() == ["0", "user", "0", "theirs", "setting"]
    assert done.conflicts == ["/workspace/both", r"/workspace/caf\udce9"]
    assert (done.replaced.label, done.replaced.mark) == ("undo", "a mark")
    provider.restore(box.id, done.replaced)
    assert box.out(state).split() == ["1", "user", "1", "ours", "theirs", "new", "setting"]


@pytest.mark.sites("docker", "kubernetes")
def test_a_home_that_belongs_to_another_user_is_restored_and_filled(make_provider):
    provider = make_provider(user="4321:4321")
    box = allocate(provider)
    box.out("test ! -O ~ && mkdir ~/tool; echo 1 | tee ~/tool/a ~/b")
    saved = provider.checkpoint(box.id, home=True)
    box.out("rm -r ~/tool; echo 2 | tee ~/b ~/c")
    provider.restore(box.id, saved)
    for each in (box, Stock(provider.allocate("twin", spec(), checkpoint=saved))):
        assert each.out("cat ~/tool/a ~/b && test ! -e ~/c").split() == ["1", "1"]
