"""What is asked of the API server does not depend on how many sandboxes it holds."""

import queue
import threading
import time

from noeta_sandbox import KubernetesProvider
from noeta_sandbox.backends.local.reaper import Reaper
from tests.support.providers import eventually
from tests.support.provisioners import Provisioner
from tests.support.seeding import seed
from tests.support.stock import Stock, allocate
from tests.support.tally import Tally, counted

MANY = 60


def steady(requests):
    """How often the others are needed depends on how quick the node is."""
    return counted(one for one in requests if one.verb in ("create", "update", "list"))


def session(provider, tally, folder):
    """The requests of each operation."""
    asked = {}

    def step(name, operation):
        began = time.monotonic()
        with tally.during() as asked[name]:
            result = operation()
        # Polling would take ten a second.
        assert counted(asked[name])["get pods"] <= 10 + (time.monotonic() - began), name
        return result

    box = step("allocate", lambda: allocate(provider, workspace=folder))
    step("command", lambda: box.out("true"))
    step("attach", lambda: Stock(provider.attach(box.id)))
    step("release", lambda: provider.release("task"))
    step("destroy", lambda: provider.destroy(box.id))
    return asked


def test_a_provisioners_calls_list_no_sandboxes_and_cost_the_same_with_many(
    namespace, state_dir, tmp_path
):
    tally = Tally(tmp_path / "tally")
    (folder := tmp_path / "copied").mkdir()
    settings = {"provider": "kubernetes", "namespace": namespace, "state_dir": state_dir}
    (provisioner := Provisioner(tmp_path, tally.serve, reap_interval=0, **settings)).start()
    try:
        with provisioner.provider() as provider:
            first = allocate(provider, "first")
            few = session(provider, tally, folder)
            seed(namespace, first.id, MANY)
            many = session(provider, tally, folder)
            assert len(provider.list()) == MANY + 1
    finally:
        provisioner.kill()
    assert few["command"] == many["command"] == []
    for name, requests in many.items():
        assert steady(requests) == steady(few[name]), name
        assert len(requests) < len(few[name]) + MANY / 2, name
        assert {one.resource for one in requests if one.verb == "list"} <= {"networkpolicies"}
    assert counted(many["allocate"])["watch pods"] >= 1


def test_a_reapers_round_costs_the_same_with_many_and_still_sees_a_change(
    namespace, state_dir, tmp_path, monkeypatch
):
    tally, turns, rounds = Tally(tmp_path / "tally"), queue.Queue(), queue.Queue()
    one_round, is_held, earlier = Reaper._round, True, {*threading.enumerate()}

    def held_round(*arguments):
        if is_held:
            rounds.put(len(tally.all()))
            turns.get(timeout=120)
        return one_round(*arguments)

    def idle_round():
        """From the start of one round to that of the next, with no earlier news in it."""
        for _ in range(2):
            begun = len(tally.all())
            turns.put(None)
            ended = rounds.get(timeout=60)
        return counted(tally.all()[begun:ended])

    monkeypatch.setattr(Reaper, "_round", held_round)
    settings = {"namespace": namespace, "state_dir": state_dir, "reap_interval": 0.3}
    with tally.of_this_process(), KubernetesProvider(**settings) as provider:
        try:
            box = allocate(provider)
            rounds.get(timeout=60)
            few = idle_round()
            seed(namespace, box.id, MANY)
            assert idle_round() == few == {"update secrets": 2, "get secrets": 2}
        finally:
            is_held = False
            turns.put(None)
        with tally.during() as requests:
            provider._backend.engine.stop(box.id)  # as its idle timeout would
            eventually(lambda: provider.history(box.id)[-1].kind == "stopped")
        assert [one for one in requests if one.verb == "list"] == []
        ours = [one for one in {*threading.enumerate()} - earlier if "noeta-watch" in one.name]
    assert [one.is_alive() for one in ours] == [False] * 3
