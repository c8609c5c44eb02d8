"""A checkpoint reads only what changed, and misses nothing."""

import stat
import time
from unittest import mock

import pytest

from noeta_sandbox import CheckpointError, IncompatibleSandbox, ProtocolError
from noeta_sandbox.calls import surveys
from noeta_sandbox.calls.surveys import Surveyor
from noeta_sandbox_tools.wire import routes
from tests.support.manifests import entries, stored
from tests.support.process_engine import ProcessProvider
from tests.support.providers import cleaned_up, eventually
from tests.support.stock import allocate

TICK = 0.03


class Bench:
    def __init__(self, provider, folder, state_dir):
        self.provider, self.folder, self.state_dir = provider, folder, state_dir
        self.box = allocate(provider, workspace=folder)
        self.read = []

    def take(self, command=":", between=lambda: None, **options):
        """Notes the files that it reads. `between` runs after the first survey."""
        self.box.out(command)
        time.sleep(TICK)
        real, steps, self.read = Surveyor.files, [between], []

        def files(surveyor, root, paths, store):
            while steps:
                steps.pop()()
            self.read += paths
            return real(surveyor, root, paths, store)

        with mock.patch.object(Surveyor, "files", files):
            return self.provider.checkpoint(self.box.id, **options)

    def files(self, *arguments, **options):
        return stored(self.provider, self.take(*arguments, **options))

    def entries(self, *arguments):
        return entries(self.provider, self.take(*arguments))

    def stamps(self):
        [path] = self.state_dir.glob(f"checkpoints/*/stamps/{self.box.id}")
        return path


@pytest.fixture(scope="module")
def shared(process_engine, tmp_path_factory):
    state_dir = tmp_path_factory.mktemp("state")
    with cleaned_up(ProcessProvider) as make:
        provider = make(state_dir=state_dir, reap_interval=0)
        yield Bench(provider, tmp_path_factory.mktemp("workspace"), state_dir)


@pytest.fixture
def bench(shared):
    shared.box.out("find . ~ -mindepth 1 -delete")
    return shared


def test_only_changed_files_are_read_and_the_stamps_leave_no_trace(bench):
    first = bench.take("mkdir a b; for n in {1..300}; do echo $n >a/$n; done; ln a/1 b/link")
    assert len(bench.read) == 300
    assert (bench.take().sha256, bench.read) == (first.sha256, [])
    second = bench.take("echo x >>a/7; echo new >b/new; rm a/9")
    assert bench.read == ["a/7", "b/new"]
    bench.stamps().write_bytes(bench.stamps().read_bytes().replace(b"a/", b"c/"))
    assert (bench.take().sha256, len(bench.read)) == (second.sha256, 300)
    bench.provider.restore(bench.box.id, first)
    assert (bench.take().sha256, set(bench.read) <= {"a/7", "a/9"}) == (first.sha256, True)


def test_what_was_freed_with_the_last_checkpoint_is_read_again_and_little_else(bench):
    bench.take("for n in {1..900}; do echo $n >$n; done")
    bench.provider.delete_checkpoint(bench.take("echo only here >5"))
    bench.provider.reap()
    assert bench.files()["5"] == b"only here\n"
    assert len(bench.read) < 900


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("mv d/a t; mv e/a d/a; mv t e/a", {"d/a": b"2", "e/a": b"1"}),
        ("mv d t; mv e d; mv t e", {"d/a": b"2", "e/a": b"1"}),
        ("printf 3 1<>d/a; touch -r e/a d/a", {"d/a": b"3", "e/a": b"2"}),
        ("rm d/a; mkdir d/a; printf 3 >d/a/b", {"d/a/b": b"3", "e/a": b"2"}),
        ("rm -r d; printf 3 >d", {"d": b"3", "e/a": b"2"}),
        ("rm -r d; ln -s e d", {"e/a": b"2"}),
    ],
)
def test_a_change_that_keeps_sizes_and_times_is_seen(bench, change, expected):
    bench.take("mkdir d e; printf 1 >d/a; printf 2 >e/a; touch -d 2001-01-01 ?/a d e")
    assert bench.files(change) == expected


def test_every_kind_of_entry_is_kept(bench):
    found = bench.entries(
        "mkdir -m 1750 empty; mkfifo -m 600 fifo; ln -s $'no\\xffwhere' link; : >$'caf\\xe9\\n'; "
        "echo x >file; chmod 751 file; touch -d @-1.25 file; touch -d @10000000000 fifo; "
        "python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"socket\")'"
    )
    assert {path: stat.filemode(entry.mode) for path, entry in found.items()} == {
        "caf\udce9\n": "-rw-r--r--",
        "empty": "drwxr-x--T",
        "fifo": "prw-------",
        "file": "-rwxr-x--x",
        "link": "lrwxrwxrwx",
    }
    assert found["link"].content == "no\udcffwhere"
    assert found["file"].mtime_ns == -1_250_000_000
    assert found["fifo"].mtime_ns == (bench.folder / "fifo").stat().st_mtime_ns
    assert bench.entries("chmod 600 file")["file"].mode == stat.S_IFREG | 0o600


def test_hard_links_follow_their_first_name_wherever_it_goes(bench):
    def firsts(command):
        return {path: one.first for path, one in bench.entries(command).items() if one.size}

    made = "mkdir a m z; touch m/{1..400}; echo 1 >a/f; ln a/f z/f"
    assert firsts(made) == {"a/f": "", "z/f": "a/f"}
    assert firsts("mv a b") == {"b/f": "", "z/f": "b/f"}
    assert firsts("mv b zz") == {"z/f": "", "zz/f": "z/f"}
    assert bench.files("echo 2 >zz/f")["z/f"] == b"2\n"
    assert firsts("cp z/f copy; mv copy z/f") == {"z/f": "", "zz/f": ""}


def test_holes_are_not_stored(bench):
    checkpoint = bench.take(
        "truncate -s 10G huge; echo x >small; truncate -s 3M small; echo y >>small; "
        "truncate -s 5M small"
    )
    found = entries(bench.provider, checkpoint)
    assert found["huge"].holes == ((0, 10 * 1024**3),)
    assert found["small"].size - sum(length for _, length in found["small"].holes) < 1024**2
    assert bench.files("rm huge") == {"small": (bench.folder / "small").read_bytes()}


def test_a_path_may_be_longer_than_linux_allows_up_to_a_limit(bench):
    def nested(count):
        return f"for n in {{1..{count}}}; do mkdir -p {'d' * 199}; cd {'d' * 199}; done; echo x >f"

    assert bench.files(nested(30)) == {f"{'d' * 199}/" * 30 + "f": b"x\n"}
    with pytest.raises(CheckpointError, match="nested too deeply"):
        bench.take(nested(42))


def test_writes_through_a_mapping_are_seen_while_it_lasts_and_after(bench):
    program = (
        "import mmap, os, time\n"
        "file = open('db', 'r+b'); pages = mmap.mmap(file.fileno(), 1); file.close()\n"
        "for step in '123':\n"
        "    while not os.path.exists(step): time.sleep(0.005)\n"
        "    pages[:1] = step.encode()\n"
    )
    bench.box.out(f'printf 0 >db; python3 -c "{program}" &>/dev/null &')
    for step in "123":
        (bench.folder / step).touch()
        eventually(lambda step=step: (bench.folder / "db").read_text() == step)
        assert bench.files()["db"] == step.encode()


def test_what_changes_between_the_survey_and_the_reading_is_followed(bench):
    def meanwhile():
        bench.box.out("mv moved there; rm gone kind; mkdir kind; echo 5 >kind/f; echo 6 >>log")

    made = "echo 1 >moved; echo 2 >gone; ln gone twin; echo 3 >kind; echo 4 >log"
    expected = {"there": b"1\n", "twin": b"2\n", "kind/f": b"5\n", "log": b"4\n6\n"}
    assert bench.files(made, meanwhile) == expected


def test_home_is_read_only_when_asked_for_and_keeps_its_stamps_meanwhile(bench):
    checkpoint = bench.take("echo 1 >file; echo 2 >~/file", home=True)
    assert stored(bench.provider, checkpoint, "home") == {"file": b"2\n"}
    assert bench.files("echo 3 >file") == {"file": b"3\n"}
    bench.take(home=True)
    assert bench.read == []


@pytest.mark.parametrize("home", ["/workspace/home", "/var/lib"])
def test_a_home_that_overlaps_the_workspace_or_the_daemons_state_leaves_that_out(provider, home):
    box = allocate(provider, env={"HOME": home})
    box.out("rm -rf ~/.config; echo x >~/file")
    checkpoint = provider.checkpoint(box.id, home=True)
    assert [*stored(provider, checkpoint), *stored(provider, checkpoint, "home")] == [
        "home/file" if home.startswith("/workspace") else "file"
    ]


def test_a_daemon_without_surveys_sends_a_tar_and_no_home(bench):
    usual = bench.take("mkdir d; echo x >d/a; ln d/a b; ln -s b c; touch -hd @9 d/a c d")
    with mock.patch.object(routes.survey, "path", "/v2/unknown"):
        assert bench.take().sha256 == usual.sha256
        with pytest.raises(IncompatibleSandbox, match=r"\$HOME .* a new sandbox"):
            bench.take(home=True)
        with (
            mock.patch.object(surveys, "MAX_ENTRIES", 3),
            pytest.raises(ProtocolError, match="many"),
        ):
            bench.take()


def test_the_size_limit_counts_files_that_are_known_and_both_roots(make_provider):
    provider = make_provider(max_archive_size="1m")
    box = allocate(provider)
    box.out(f"head -c 600k /dev/zero | tee one >~/two; sleep {TICK}")
    provider.checkpoint(box.id)
    with pytest.raises(ProtocolError, match="max_archive_size"):
        provider.checkpoint(box.id, home=True)
    box.out("cp one two")
    with pytest.raises(ProtocolError, match="max_archive_size"):
        provider.checkpoint(box.id)
