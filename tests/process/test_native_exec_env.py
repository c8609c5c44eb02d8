"""Ours must be indistinguishable from the SDK's `LocalExecEnv`."""

import dataclasses
import itertools
import time
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from noeta.runtime.exec_env import LocalExecEnv, TreeSnapshot
from noeta.sdk import BrowserBackend, ExecEnv

from noeta_sandbox import NativeBrowser, NativeExecEnv
from tests.support.stock import WORKSPACE

NAMES = st.sampled_from(["a", "b", ".hid", "x y.txt", "é[1]"])
PATHS = st.lists(NAMES, min_size=1, max_size=2).map("/".join)
BODIES = st.sampled_from([b"", b"one\r\ntwo\r", b"\xff\x00", "é".encode() * 9])
PATTERNS = st.sampled_from(["*", "**", "**/*", "*/*", "*.txt", "?", "[ab]/*", ".*", "*/", "a/../*"])
ASKING = ["read_bytes", "read_text", "exists", "is_file", "is_dir", "is_symlink", "unlink", "mkdir"]
STEPS = st.one_of(
    st.tuples(st.sampled_from(["write_bytes", "create_exclusive"]), PATHS, BODIES),
    st.tuples(st.sampled_from(ASKING), PATHS),
    st.tuples(st.just("mkdir"), PATHS),
    st.tuples(st.sampled_from(["glob", "rglob"]), st.just(".") | PATHS, PATTERNS),
    st.tuples(st.just("link"), PATHS, PATHS),
    st.tuples(st.just("cat"), PATHS),
    st.tuples(st.just("snapshot"), st.just(".") | PATHS),
)
_folders = itertools.count()


def observe(env, root, name, path, *rest):
    run = {"cwd": root, "timeout_s": 30, "output_cap": 6}
    try:
        match name:
            case "link":
                return env.run_argv(["ln", "-sT", rest[0], path], **run).returncode
            case "cat":
                done = env.run_argv(["sh", "-c", 'cat "$0" 2>&-; echo $? >&2', path], **run)
                return dataclasses.replace(done, duration_ms=0)
            case "snapshot":
                result = env.tree_snapshot([root / path], content_name="a")
            case _:
                result = getattr(env, name)(root / path, *rest)
        if isinstance(result, TreeSnapshot):
            # Which of two names of one folder is listed depends on the disk's order.
            return len(result.files), sorted(result.contents.values())
        if name.endswith("glob"):
            return sorted(str(found.relative_to(root)) for found in result)
    except (OSError, ValueError) as error:
        return type(error), getattr(error, "errno", None)
    return result


@pytest.fixture(scope="module")
def native(box):
    return NativeExecEnv(box.handle)


@settings(derandomize=True, deadline=None, database=None, max_examples=100, phases=[Phase.generate])
@given(steps=st.lists(STEPS, min_size=8, max_size=25))
@pytest.mark.slow
def test_any_sequence_of_operations_gives_the_same_results(native, tmp_path_factory, steps):
    here, there = tmp_path_factory.mktemp("local"), WORKSPACE / f"case{next(_folders)}"
    native.mkdir(there)
    for step in [*steps, ("rglob", ".", "*"), ("snapshot", ".")]:
        assert observe(native, there, *step) == observe(LocalExecEnv(), here, *step), step


def test_it_has_every_capability_but_the_one_that_would_run_on_the_host(box, native):
    assert isinstance(native, ExecEnv)
    assert isinstance(NativeBrowser(box.handle), BrowserBackend)
    assert (native.supports_foreground_kill, native.supports_extra_env) == (True, True)
    assert native.supports_background is False
    native.write_bytes(path := WORKSPACE / "dated", b"0123456789")
    assert native.read_range(path, 8, 5) == b"89"
    assert abs(native.mtime(path) - time.time()) < 600
    box.out("touch -d @1234.5 dated")
    assert (native.mtime(path), native.mtime(Path("/absent"))) == (1234.5, 0)


def test_the_preamble_and_extra_variables_reach_the_command(box):
    env = NativeExecEnv(box.handle, lambda argv: f"export FIRST={argv[0]} && ")
    done = env.run_argv(
        ["printenv", "FIRST", "X"], cwd=WORKSPACE, timeout_s=30, output_cap=99, extra_env={"X": "y"}
    )
    assert done.stdout == b"printenv\ny\n"


def test_a_kill_before_the_start_prevents_it(native):
    done = native.run_argv(
        ["touch", "late"], cwd=WORKSPACE, timeout_s=30, output_cap=9, on_start=lambda kill: kill()
    )
    assert (done.returncode, done.timed_out, native.exists(WORKSPACE / "late")) == (
        -1,
        False,
        False,
    )
