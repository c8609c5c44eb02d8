"""A ledger that is followed answers as a list would, whatever happens to its watch."""

import contextlib
import json
import os
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from noeta_sandbox import LedgerError, QuotaExceeded
from noeta_sandbox.cli import checks
from noeta_sandbox.engines.kubernetes import sighting
from noeta_sandbox.provisioner.quota import Quota
from noeta_sandbox.records.models import Event
from noeta_sandbox.transport import mirror
from noeta_sandbox.transport.apiserver.route import Route
from tests.support.apiservers import write_kubeconfig
from tests.support.cluster import kubectl
from tests.support.providers import eventually, state_of
from tests.support.proxies import reply
from tests.support.records import SHA, artifact, created
from tests.support.seeding import reaching
from tests.support.stock import allocate
from tests.support.tally import Tally, counted

EXPIRED = {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"}


@pytest.fixture
def make_ledger(namespace, monkeypatch):
    monkeypatch.setattr(mirror, "_FIRST_PAUSE", 0.05)
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(reaching(namespace, **settings))[1]


@pytest.fixture
def tally(tmp_path):
    with Tally(tmp_path / "tally").of_this_process() as tally:
        yield tally


def is_watch(request):
    return b"watch=true" in request.partition(b"\r\n")[0]


def stream(*events):
    return reply(200, b"".join(json.dumps(event).encode() + b"\n" for event in events))


def ids(records):
    return {record.id for record in records}


def answers_without_a_list(ledger, tally):
    with tally.during() as requests:
        ledger.live()
    return "list secrets" not in counted(requests)


def watchers():
    return [one for one in threading.enumerate() if one.name.startswith("noeta-watch-")]


def test_each_answer_has_the_write_that_another_host_has_just_made(make_ledger, namespace, tally):
    ledger, other = make_ledger(), make_ledger()
    other.commit("sb-a", 0, created("sb-a", artifact=artifact("sb-a.1"), task_id="first"))
    ledger.follow()
    with tally.during() as requests:
        for number in range(20):
            record = other.commit(f"sb-{number}", 0, created(f"sb-{number}", last_used_at=50))
            assert ledger.live("task") == [record]
            other.commit(record.id, 1, Event(kind="destroyed", sets={"state": "destroyed"}))
            assert ids(ledger.live()) == {"sb-a"}
        assert (ledger.due(9), ids(ledger.due(10)), ledger.artifacts()) == ([], {"sb-a"}, {SHA})
        kubectl("delete", "secret", "noeta-marker", "-n", namespace)
        kubectl(
            "label",
            "secret",
            "noeta-sb-a",
            "-n",
            namespace,
            "--overwrite",
            "noeta-sandbox/format=2",
        )
        assert ledger.live() == []
        with pytest.raises(LedgerError, match="Upgrade"):
            ledger.artifacts()
    assert "list secrets" not in counted(requests)


def test_a_quota_holds_among_replicas_that_watch_and_one_that_lists(make_ledger):
    replicas = [(one, Quota(one, 100, {"acme": 4}.get)) for one in (make_ledger() for _ in "abc")]
    for ledger, _ in replicas[:2]:
        ledger.follow()

    def attempt(number):
        ledger, quota = replicas[number % 3]
        with contextlib.suppress(QuotaExceeded), quota.room("acme"):
            event = created(f"sb-{number}", tags={"tenant": "acme"})
            return ledger.commit(f"sb-{number}", 0, event)

    with ThreadPoolExecutor(12) as pool:
        assert len(list(filter(None, pool.map(attempt, range(12))))) == 4


def test_a_watch_that_is_cut_goes_on_where_it_was(make_ledger, proxy, tally):
    ledger, other, cuts = make_ledger(kubeconfig=proxy.kubeconfig), make_ledger(), [True]
    ledger.follow()
    with tally.during() as requests:
        proxy.loses_reply = lambda request: is_watch(request) and bool(cuts) and cuts.pop()
        other.commit("sb-1", 0, created())
        assert ids(ledger.live()) == {"sb-1"}
    assert (counted(requests)["watch secrets"], counted(requests)["list secrets"]) == (1, 0)


def test_a_bookmark_is_resumed_from_and_an_expired_watch_lists_again(make_ledger, proxy, tally):
    """The server sends the first only with a cache, and the second only after some minutes."""
    ledger, other, watches = make_ledger(kubeconfig=proxy.kubeconfig), make_ledger(), []
    other.commit("sb-1", 0, created())

    def answer(request):
        if not is_watch(request):
            return None
        watches.append(request)
        if len(watches) == 1:
            return stream({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}})
        if len(watches) == 2:
            other.commit("sb-1", 1, Event(kind="destroyed", sets={"state": "destroyed"}))
            other.commit("sb-2", 0, created("sb-2"))
            return stream({"type": "ERROR", "object": EXPIRED})
        return None

    proxy.answers = answer
    ledger.follow()
    eventually(lambda: len(watches) == 3)
    assert b"resourceVersion=7&" in watches[1]
    assert counted(tally.all())["list secrets"] == 2
    eventually(lambda: answers_without_a_list(ledger, tally))
    assert ids(ledger.live()) == {"sb-2"}


def test_a_watch_that_has_stalled_gives_no_old_answer(make_ledger, proxy, tally, monkeypatch):
    ledger, other, over = make_ledger(kubeconfig=proxy.kubeconfig), make_ledger(), threading.Event()
    ledger.follow()
    proxy.loses_reply = lambda request: is_watch(request) and over.wait(60)
    other.commit("sb-1", 0, created(artifact=artifact()))
    with monkeypatch.context() as patch:
        patch.setattr(mirror, "_MARK_SECONDS", 0.3)
        assert ledger.artifacts() == {SHA}
    proxy.behave()
    eventually(lambda: answers_without_a_list(ledger, tally))
    over.set()
    assert ids(ledger.live()) == {"sb-1"}


@pytest.mark.parametrize("fault", ["hangs", "ends at once"])
def test_a_copy_that_hears_nothing_for_long_is_listed_again(namespace, proxy, monkeypatch, fault):
    """The copies of claims and pods have no marker to show it."""
    monkeypatch.setattr(mirror, "_FIRST_PAUSE", 0.05)
    monkeypatch.setattr(mirror, "_SILENT_SECONDS", 0.5)
    monkeypatch.setattr(mirror, "_STEADY_SECONDS", 0.1)
    over = threading.Event()
    with reaching(namespace, kubeconfig=proxy.kubeconfig) as (cluster, _):
        copy = mirror.Mirror(cluster, "secrets", lambda found: found["metadata"]["name"])
        with contextlib.closing(copy):
            if fault == "ends at once":
                proxy.answers = lambda request: stream() if is_watch(request) else None
            copy.follow("")
            if fault == "hangs":
                proxy.loses_reply = lambda request: is_watch(request) and over.wait(60)
            cluster.create("secrets", {"metadata": {"name": "one"}})
            eventually(lambda: copy.lately() in (None, ["one"]))
            proxy.behave()
            eventually(lambda: copy.lately() == ["one"])
    over.set()


def test_a_bookmark_each_minute_spares_the_list(make_ledger, proxy, tally, monkeypatch):
    watches = []

    def answer(request):
        if not is_watch(request):
            return None
        watches.append(request)
        return stream({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}})

    clock = types.SimpleNamespace(monotonic=time.monotonic, time=lambda: 60 * len(watches))
    monkeypatch.setattr(mirror, "time", clock)
    proxy.answers = answer
    make_ledger(kubeconfig=proxy.kubeconfig).follow()
    eventually(lambda: len(watches) > 6)
    assert counted(tally.all())["list secrets"] == 1


def test_a_host_that_has_slept_does_not_go_on_where_it_was(make_ledger, tally, monkeypatch):
    """A backup may have been put back meanwhile, and its versions used a second time."""
    ledger = make_ledger()
    ledger.follow()
    later = types.SimpleNamespace(monotonic=time.monotonic, time=lambda: time.time() + 3600)
    monkeypatch.setattr(mirror, "time", later)
    assert not answers_without_a_list(ledger, tally)
    eventually(lambda: answers_without_a_list(ledger, tally))


def test_a_connection_that_times_out_is_no_reason_to_stop_watching(make_ledger, tally, monkeypatch):
    ledger, connect, faults = make_ledger(), Route.connect, [TimeoutError("timed out")]

    def connect_but_once(*arguments):
        if faults:
            raise faults.pop()
        return connect(*arguments)

    ledger.live()  # so that only the watch needs a new connection
    monkeypatch.setattr(Route, "connect", connect_but_once)
    ledger.follow()
    assert not faults
    eventually(lambda: answers_without_a_list(ledger, tally))


def test_a_quota_that_refuses_the_marker_is_named_once(make_ledger, namespace, tally, caplog):
    ledger = make_ledger()
    ledger.commit("sb-1", 0, created())
    kubectl("create", "quota", "full", "--hard=secrets=1", "-n", namespace)
    used = ["get", "quota", "full", "-n", namespace, "-ojsonpath={.status.used.secrets}"]
    eventually(lambda: kubectl(*used) == "1", 30)
    ledger.follow()
    assert ids(ledger.live()) == ids(ledger.live()) == {"sb-1"}
    [warning] = caplog.messages
    assert "noeta-marker" in warning and "exceeded quota" in warning
    kubectl("delete", "quota", "full", "-n", namespace)
    eventually(lambda: answers_without_a_list(ledger, tally))


def test_a_stop_is_not_forced_on_the_word_of_a_stalled_watch(make_provider, proxy):
    """By then, the pod of that name may be one that another host has woken."""
    over, box = threading.Event(), allocate(other := make_provider())
    backend = make_provider(kubeconfig=proxy.kubeconfig)._backend
    statuses = backend._lifecycle.lookout.statuses(backend.ledger.get(box.id))
    with contextlib.closing(statuses):
        assert next(statuses).phase == next(statuses).phase == "running"
        proxy.loses_reply = lambda request: is_watch(request) and over.wait(60)
        other.stop(box.id)
        try:
            with mock.patch.object(sighting, "_QUIET_SECONDS", 60):
                assert next(statuses).phase == "stopped"
        finally:
            over.set()


def test_a_wait_whose_watch_has_stalled_still_ends(namespace, proxy, monkeypatch):
    monkeypatch.setattr(sighting, "_QUIET_SECONDS", 0.2)
    over = threading.Event()
    with reaching(namespace, kubeconfig=proxy.kubeconfig) as (cluster, _):
        cluster.create("secrets", {"metadata": {"name": "one"}})
        with sighting.Sighting(cluster, "secrets", "one") as seen:
            seen.wait(0.01)
            proxy.loses_reply = lambda request: is_watch(request) and over.wait(60)
            cluster.delete("secrets", "one")
            eventually(lambda: seen.wait(1) or seen.found is None)
    over.set()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_has_a_watch_of_its_own_and_close_ends_the_thread(make_ledger, tally):
    before, ledger = watchers(), make_ledger()
    ledger.follow()
    if (child := os.fork()) == 0:
        try:
            ledger.commit("sb-1", 0, created())
            listed = not answers_without_a_list(ledger, tally)
            ledger.follow()
            watched = answers_without_a_list(ledger, tally) and ids(ledger.live()) == {"sb-1"}
            ledger.close()
            os._exit(0 if listed and watched else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    with tally.during() as requests:
        assert ids(ledger.live()) == {"sb-1"}
    assert counted(requests) == {"update secrets": 1}
    ledger.close()
    assert watchers() == before


def test_a_role_without_watch_works_and_is_told_what_to_add(
    make_provider, namespace, tmp_path, tally, caplog, monkeypatch
):
    role = ["--verb=get,list,create,update,delete", "--resource=secrets,pods,pods/exec,pvc"]
    kubectl("create", "role", "old", *role, "-n", namespace)
    binding = ["--role=old", f"--serviceaccount={namespace}:default"]
    kubectl("create", "rolebinding", "old", *binding, "-n", namespace)
    cluster = json.loads(kubectl("config", "view", "--flatten", "--minify", "-ojson"))["clusters"]
    user = {"token": kubectl("create", "token", "default", "-n", namespace)}
    path = write_kubeconfig(tmp_path / "config", cluster[0]["cluster"], user)
    settings = {"reap_interval": 0.2, "retain": 1, "network_policy": "off"}
    with make_provider(kubeconfig=path, **settings) as provider:
        box = allocate(provider)
        assert box.out("echo up") == "up"
        provider.release("task")
        eventually(lambda: state_of(provider, box.id) is None, 60)
    assert caplog.text.count("Add the verb `watch`") == 1
    assert max(n for what, n in counted(tally.all()).items() if what.startswith("watch")) == 1

    monkeypatch.setenv("NOETA_SANDBOX_NAMESPACE", namespace)
    assert "Warning" not in checks._watch()
    monkeypatch.setenv("KUBECONFIG", str(path))
    assert "Add the verb `watch`" in checks._watch()
