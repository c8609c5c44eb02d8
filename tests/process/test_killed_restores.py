"""A restore or a revert that is killed at any step ends as if it had run whole, or not at all."""

import itertools
import os
import signal
import sys
from unittest import mock

import pytest

from noeta_sandbox.backends.local.restores import Restores
from noeta_sandbox.ledger.sqlite import SqliteLedger
from noeta_sandbox.transport.link import Link
from noeta_sandbox_tools.core.patch_files import StagedPatch
from tests.support.process_engine import ProcessProvider, send_signal
from tests.support.processes import hear, in_process, say
from tests.support.random_trees import reading
from tests.support.stock import allocate

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", ["restore", "revert"])]

FIRST = "mkdir d; echo 1 | tee d/a was-file ~/setting; ln d/a d/b; chmod 555 d"
WORK = "echo 2 | tee d/a ~/setting; rm was-file; mkdir was-file; touch was-file/x"
HOST_STEPS = [(SqliteLedger, "commit"), (Link, "exchange")]
FILE_STEPS = [(os, name) for name in ("unlink", "rmdir", "sendfile", "link", "rename", "fchmod")]


class Scene:
    def __init__(self, provider, folder, kind):
        self.provider, self.folder, self.kind = provider, folder, kind
        self.box = allocate(provider, workspace=folder)
        self.box.out(FIRST)
        self.old, self.before = self.state(), provider.checkpoint(self.box.id, home=True)
        self.box.out(WORK)
        self.new, self.after = self.state(), provider.checkpoint(self.box.id, home=True)
        self.ids = [self.box.id, self.before.checkpoint_id, self.after.checkpoint_id]

    def state(self):
        return reading(self.folder), self.box.out("cat ~/setting").split()[-1]

    def staged(self):
        sandbox = self.provider._backend.settings.state_dir.glob(f"processes/*/{self.box.id}")
        files = (next(sandbox) / "root/var/lib/noeta-sandbox").glob("*/*")
        return [path for path in files if path.suffix in (".staged", ".partial")]

    def reset(self):
        self.provider.restore(self.box.id, self.after)
        assert (self.state(), self.staged()) == (self.new, [])


@pytest.fixture
def scene(make_provider, tmp_path, kind):
    return Scene(make_provider(reap_interval=0), tmp_path, kind)


def go_back(provider, kind, sandbox_id, before, after):
    if kind == "restore":
        provider.restore(sandbox_id, before)
    else:
        assert provider._backend.revert(sandbox_id, [(before, after)]).conflicts == []


def after_step(step, effects, act):
    """Returns the patches, and a counter of the steps."""
    steps = itertools.count(1)

    def fatal(real):
        def effect(*arguments, **named):
            result = real(*arguments, **named)
            if next(steps) == step:
                act()
            return result

        return effect

    return [mock.patch.object(o, name, fatal(getattr(o, name))) for o, name in effects], steps


def victims(where, *arguments):
    """Forks one for each line of input, which saves importing everything each time."""
    for line in sys.stdin:
        step, *rest = line.split()
        if not (victim := os.fork()):
            effects = HOST_STEPS if where == "host" else FILE_STEPS
            for patch in after_step(int(step), effects, lambda: signal.raise_signal(9))[0]:
                patch.start()
            if where == "host":
                go_back(ProcessProvider(state_dir=arguments[0], reap_interval=0), *arguments[1:])
            else:
                with open(rest[0], "rb") as file:
                    token = os.path.basename(rest[0]).partition(".")[0]
                    list(StagedPatch(file, token, arguments[0].get).apply())
            os._exit(0)
        say(os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1]))


def test_the_host_is_killed_after_each_step(scene, state_dir):
    provider, outcomes = scene.provider, set()
    with in_process(victims, "host", state_dir, scene.kind, *scene.ids) as server:
        for step in itertools.count(1):
            seen = len(provider.history(scene.box.id))
            print(step, file=server.stdin, flush=True)
            if (exit_code := hear(server)) == 0:
                break
            assert exit_code == -signal.SIGKILL
            assert "failed" not in [reaped.action for reaped in provider.reap()]
            kinds = [entry.kind for entry in provider.history(scene.box.id)[seen:]]
            outcomes.add(is_committed := "restoring" in kinds)
            assert ("restored" in kinds) == is_committed
            assert scene.state() == (scene.old if is_committed else scene.new)
            assert not (is_committed and scene.staged())
            scene.reset()
    assert outcomes == {False, True}


def test_the_daemon_is_killed_after_each_step(scene):
    for step in itertools.count(1):
        patches, steps = after_step(
            step, HOST_STEPS, lambda: send_signal(scene.box.id, signal.SIGKILL)
        )
        with patches[0], patches[1]:
            go_back(scene.provider, scene.kind, *scene.ids)
        assert (scene.state(), scene.staged()) == (scene.old, [])
        if next(steps) <= step:
            break
        scene.reset()
    assert step > 5


def test_both_are_killed_after_each_change_to_a_file(scene, state_dir):
    """The daemon's own code does the part before the kill, in a process that can be counted."""
    [home] = state_dir.glob(f"processes/*/{scene.box.id}/root/home/agent")
    with in_process(victims, "files", {"/workspace": scene.folder, "~": home}) as server:
        for step in itertools.count(1):
            with mock.patch.object(Restores, "_apply", return_value=[]):
                go_back(scene.provider, scene.kind, *scene.ids)
            print(step, *scene.staged(), file=server.stdin, flush=True)
            exit_code = hear(server)
            scene.provider.attach(scene.box.id)
            assert (scene.state(), scene.staged()) == (scene.old, [])
            assert not list(home.glob(".noeta-*"))
            if exit_code != -signal.SIGKILL:
                break
            scene.reset()
    assert (exit_code, step > 10) == (0, True)


def test_checkpoints_that_are_deleted_in_mid_restore_are_kept_until_it_ends(scene):
    provider = scene.provider
    with mock.patch.object(Restores, "_apply", return_value=[]):
        go_back(provider, scene.kind, *scene.ids)
    for checkpoint in provider.checkpoints(scene.box.id):
        provider.delete_checkpoint(checkpoint)
    scene.staged()[0].unlink()
    provider.prune()
    provider.prune()
    provider.attach(scene.box.id)
    assert scene.state() == scene.old
    assert scene.before.sha256 in str([one for one in provider.reap() if one.action == "swept"])
