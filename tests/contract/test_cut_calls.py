"""`checkpoint_calls`, with a worker that is really killed."""

import pytest

from tests.support.crashes import HANG, Crash
from tests.support.sessions import bash

pytestmark = pytest.mark.slow


def test_the_next_worker_ends_a_cut_command_and_undoes_it_alone(site, provider, tmp_path):
    earlier = "echo whole | tee a b ~/rc; (exec >log; echo up; exec sleep 7001) &"
    cut = "echo half | tee a new ~/rc; rm b finished; echo served >>log; setsid sleep 7002 & true"
    batch = [bash("touch finished"), bash(cut + HANG), bash("cp a rest")]
    crash = Crash(site, provider, tmp_path, [bash(earlier)], batch)
    crash.kill_first_worker()
    crash.box.files.write("users", "mine")
    crash.recover()

    assert crash.out("ls") == ["a", "b", "finished", "log", "rest", "users"]
    assert crash.out("cat a b rest ~/rc") == ["whole"] * 4
    assert crash.out("cat log") == ["up", "served"]  # a running program has it open
    assert crash.out("pgrep -ax sleep | cut -d' ' -f3") == ["7001"]
    assert "were undone" in crash.told
    assert "/workspace/log, /workspace/users." in crash.told
    assert "outcome is unknown" not in crash.told
    undone, last = crash.checkpoints
    assert (undone.label, last.label) == ("before undoing a cut Bash call", "before a Bash call")
    crash.box.restore(undone)
    assert crash.out("cat a new") == ["half"] * 2
