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


@pytest.mark.sites("process", "remote")
def test_an_unreadable_file_fails_the_checkpoint_by_name(provider):
    box = allocate(provider)
    box.out("echo x >locked; chmod 0 locked")
    with pytest.raises(CheckpointError, match=r"Permission denied.*/workspace/locked"):
        provider.checkpoint(box.id)
    assert provider.checkpoints(box.id) == []


def test_a_deleted_or_unknown_checkpoint_changes_nothing(provider, box):
    checkpoint = provider.checkpoint(box.id)
    provider.delete_checkpoint(checkpoint)
    for missing in (checkpoint, "nonsense", "../../etc.1"):
        with pytest.raises(CheckpointError, match="There is no checkpoint"):
            provider.restore(box.id, missing)
    assert provider.checkpoints(box.id) == []
