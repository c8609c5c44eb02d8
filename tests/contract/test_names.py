"""Finding a sandbox again, by its name or its labels."""

import asyncio
import contextlib
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from noeta_sandbox import ConfigError
from noeta_sandbox.workspaces.copies import Copies
from tests.support.processes import hear, in_process, say
from tests.support.providers import Site, eventually, state_of
from tests.support.stock import spec

ODD = "a b/\"c\" 'd'\n\0=,$(é) 名 🙂"
process_only = pytest.mark.sites("process")


def copying(site):
    return {"share_files": False} if site.kind in ("ProcessProvider", "DockerProvider") else {}


@pytest.fixture(scope="module")
def provider(site, make_provider):
    return make_provider(**copying(site))


@pytest.fixture
def name(request):
    return request.node.name


@pytest.fixture
def project(tmp_path):
    (tmp_path / "notes").write_text("mine\n")
    return tmp_path


@pytest.fixture
def short_lease(monkeypatch):
    for module in ("api.named", "backends.local.names"):
        monkeypatch.setattr(f"noeta_sandbox.{module}.LEASE_SECONDS", 2)


def named(provider, name):
    return [info for info in provider.list() if info.name == name]


def test_it_is_kept_with_its_work_and_found_again(provider, project, caplog):
    name, labels = ODD.ljust(4096, "名"), {ODD: ODD * 1000, "empty": ""}
    with provider.open(name, workspace=project, labels=labels) as first:
        first.run("echo theirs >>notes")
    assert f"noeta-sandbox pull {first.id}" in caplog.text
    (info,) = named(provider, name)
    assert (info.sandbox_id, info.state, info.labels) == (first.id, "stopped", labels)
    assert info in {info}

    with provider.open(name, workspace=project) as again:
        assert again.id == first.id
        again.pull()
    assert (project / "notes").read_text() == "mine\ntheirs\n"

    provider.destroy(first.id)
    with provider.open(name) as new:
        assert new.id != first.id
        assert new.files.list(".") == []


def test_labels_select(provider):
    one = provider.allocate("one", spec(), labels={"user": ODD, "team": "a"}).sandbox_id
    with provider.sandbox(labels={"user": "other", "team": "a"}) as two:

        def having(**labels):
            return [info.sandbox_id for info in provider.list(labels=labels)]

        assert having(team="a") == [one, two.id]
        assert having(team="a", user=ODD) == [one]
        assert having(team="") == having(team="a", absent="") == []


def open_on_cue(site, settings, name, project):
    with Site(*site).provider(**settings) as provider:

        def visit(_):
            with provider.open(name, workspace=project) as box:
                return box.id, len(box.files.list("."))

        say("ready")
        sys.stdin.readline()
        with ThreadPoolExecutor(3) as threads:
            say(list(threads.map(visit, range(3))))


@pytest.mark.slow
def test_racing_threads_and_processes_get_one_whole_sandbox(site, provider, name, project):
    for number in range(199):
        (project / str(number)).write_text("x")
    with contextlib.ExitStack() as stack:
        hosts = [
            stack.enter_context(in_process(open_on_cue, site, copying(site), name, project))
            for _ in range(2)
        ]
        assert [hear(host) for host in hosts] == ["ready"] * 2
        for host in hosts:
            print(file=host.stdin, flush=True)
        seen = [visit for host in hosts for visit in hear(host)]
    (info,) = named(provider, name)
    assert seen == [[info.sandbox_id, 200]] * 6


@pytest.mark.slow
@pytest.mark.sites("process", "kubernetes", "remote")
def test_a_slow_copy_keeps_the_name(provider, name, project, short_lease, monkeypatch):
    fill, filling = Copies.fill, threading.Event()

    def slowly(*arguments):
        filling.set()
        time.sleep(4)
        fill(*arguments)

    def visit():
        with provider.open(name, workspace=project) as box:
            return box.id, box.files.read("notes")

    monkeypatch.setattr(Copies, "fill", slowly)
    with ThreadPoolExecutor(1) as thread:
        maker = thread.submit(visit)
        assert filling.wait(120)
        sandbox_id, notes = visit()
        assert maker.result() == (sandbox_id, notes) == (sandbox_id, b"mine\n")
    assert "used" in [entry.kind for entry in provider.history(sandbox_id)]


def die_in_the_copy(site, settings, name, project):
    Copies.fill = lambda self, copied, _: say(copied.sandbox_id) or os._exit(1)
    with Site(*site).provider(**settings).open(name, workspace=project):
        pass


@pytest.mark.slow
@pytest.mark.sites("process", "kubernetes")
def test_a_dead_maker_loses_the_name(site, provider, name, project, short_lease):
    with in_process(die_in_the_copy, site, copying(site), name, project) as maker:
        abandoned = hear(maker)
    assert state_of(provider, abandoned) == "creating"
    with provider.open(name, workspace=project) as box:
        assert box.files.read("notes") == b"mine\n"
    assert state_of(provider, abandoned) is None


@pytest.mark.sites("process", "remote")
def test_arguments_are_those_it_was_made_with_or_left_out(provider, name, project):
    (project / "other").mkdir()
    (project / "link").symlink_to(project)
    with provider.open(name, workspace=project, env={"A": "1"}, labels={"a": "1", "b": "2"}) as box:
        for argument, value in {
            "workspace": project / "other",
            "env": {"A": "2"},
            "image": "another",
            "resources": {"memory": "1g"},
            "checkpoint": f"{box.id}.1",
            "labels": {"a": "2"},
        }.items():
            refused = pytest.raises(ConfigError, match=f"{box.id}.* this `{argument}`\\.")
            with refused, provider.open(name, **{argument: value}):
                pass
        for same in ({}, {"workspace": project / "link", "labels": {"b": "2"}}):
            with provider.open(name, **same) as again:
                assert again.id == box.id


@process_only
def test_a_copy_from_elsewhere_is_pointed_out(provider, name, project, caplog):
    with provider.open(name, workspace=project) as box:
        provider._copies.store.remove(box.id)
        with provider.open(name, workspace=project):
            assert "can be pulled only there" in caplog.text


@process_only
def test_only_the_last_block_releases_and_each_syncs(site, make_provider, name, project):
    provider = make_provider(retain=0, sync=True, **copying(site))
    with provider.open(name, workspace=project) as outer:
        with provider.open(name) as inner:
            inner.run("echo inner >>notes")
        assert (project / "notes").read_text() == "mine\ninner\n"
        assert state_of(provider, outer.id) == "running"
        outer.run("echo outer >>notes")
    assert (project / "notes").read_text() == "mine\ninner\nouter\n"
    assert named(provider, name) == []


@process_only
def test_work_that_was_not_pulled_outlasts_retain_0(site, make_provider, name, project):
    provider = make_provider(retain=0, **copying(site))
    with pytest.raises(KeyError), provider.open(name, workspace=project) as box:
        raise KeyError(box.run("echo work >new"))
    with provider.open(name) as again:
        assert again.files.read("new") == b"work\n"


@process_only
def test_a_lost_one_is_replaced_with_a_warning(provider, name, caplog):
    with provider.open(name) as lost:
        pass
    provider._backend.engine.remove(lost.id)
    with provider.open(name) as new:
        assert new.id != lost.id
    assert f"{lost.id} is gone" in caplog.text


@pytest.mark.sites("process", "kubernetes")
def test_a_member_of_the_pool_takes_name_and_labels(make_provider, name):
    with make_provider(pool_size=1) as provider:
        (member,) = eventually(lambda: [i for i in provider.list() if i.state == "warm"], 120)
        with provider.open(name, labels={"from": "pool"}):
            (info,) = provider.list(labels={"from": "pool"})
    assert (info.sandbox_id, info.name) == (member.sandbox_id, name)


@process_only
def test_tasks_share_one(provider, name):
    async def visit():
        async with provider.async_open(name, labels={"by": "tasks"}) as box:
            return box.id, (await box.run("echo hi")).stdout

    async def race():
        return await asyncio.gather(*(visit() for _ in range(20)))

    seen = asyncio.run(race())
    (info,) = provider.list(labels={"by": "tasks"})
    assert seen == [(info.sandbox_id, b"hi\n")] * 20
    eventually(lambda: state_of(provider, info.sandbox_id) == "stopped")


@process_only
@pytest.mark.parametrize(
    ("text", "labels", "message"),
    [
        ("", None, "1 to 4096"),
        ("x" * 4097, None, "1 to 4096"),
        ("\udcff", None, "UTF-8"),
        (412, None, "must be text"),
        ("n", ["a"], "must be a dict"),
        ("n", {"a": 1}, "Bad label 'a'"),
        ("n", {"": "a"}, "cannot be empty"),
        ("n", {"a": "\udcff"}, "UTF-8"),
        ("n", {"a": "x" * 32768}, "32768 characters"),
        ("n", dict.fromkeys(map(str, range(65)), ""), "64 labels"),
    ],
    ids=range(10),
)
def test_bad_names_and_labels_make_nothing(provider, text, labels, message):
    before = len(provider.list())
    with pytest.raises(ConfigError, match=message), provider.open(text, labels=labels):
        pass
    assert len(provider.list()) == before
