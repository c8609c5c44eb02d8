"""The cost of a large ledger on a cluster, and what one provisioner can carry.

Two namespaces hold 10 and 5,000 stopped sandboxes, each a record and a claim. A host that has just
started and a provisioner work in both, in turns.
"""

import collections
import contextlib
import re
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx

from benchmarks.engines import NO_CLUSTER, use_test_cluster
from benchmarks.report import MIB, Ratio, expect, interleaved, table, timed
from noeta_sandbox import KubernetesProvider, Sandbox
from noeta_sandbox.engines.image_context import default_tag
from noeta_sandbox.engines.kubernetes.diagnosis import container_state
from noeta_sandbox.provisioner.quota import Quota
from noeta_sandbox.records.models import Event
from tests.support.cluster import kubectl, load_into_cluster, restricted_namespace
from tests.support.providers import eventually
from tests.support.provisioners import Provisioner
from tests.support.records import created
from tests.support.seeding import CLAIMS, reaching, seed
from tests.support.stock import spec
from tests.support.tally import Tally, counted

FEW = 10
VERBS = ("allocate", "attach", "command")
REAP_SECONDS = 10
COMMANDS = 200


def main(many=5000, rounds=8):
    if not use_test_cluster():
        raise SystemExit(NO_CLUSTER)
    load_into_cluster(default_tag())
    with contextlib.ExitStack() as stack:
        sites = [Site(size, stack) for size in (FEW, many)]
        contenders = [
            partial(site.one_round, who) for site in sites for who in ("host", "provisioner")
        ]
        took = interleaved(rounds, *contenders)
        rows = [
            Ratio(f"{what}, {many:,} records", took[what, many], str(FEW), took[what, FEW], 1.2)
            for what in (f"{verb}, {who}" for who in ("host", "provisioner") for verb in VERBS)
        ]
        print(table(rows), flush=True)
        for site in sites:
            report(site, site.session() | {"a reaper's round": site.idle_round()})


class Site:
    def __init__(self, size, stack):
        self.size, folder = size, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback(self._await_removal)  # or the next suite would share the machine with it
        self.namespace = stack.enter_context(restricted_namespace())
        self.cluster, self.ledger = stack.enter_context(reaching(self.namespace))
        settings = {"namespace": self.namespace, "state_dir": folder}
        self.host = stack.enter_context(KubernetesProvider(reap_interval=0, **settings))
        model = self.host.allocate("model", spec()).sandbox_id
        seed(self.namespace, model, size)
        self.host.destroy(model)
        while any(one["status"]["phase"] == "Pending" for one in self.cluster.list(CLAIMS, "")):
            time.sleep(2)  # a real claim would wait behind these
        self.tally = Tally(folder / "tally")
        self.served = Provisioner(
            folder,
            self.tally.serve,
            provider="kubernetes",
            max_sandboxes=2 * size,
            reap_interval=REAP_SECONDS,
            **settings,
        )
        self.start_seconds = timed(self.served.start)
        stack.callback(self.served.kill)
        self.provisioner = stack.enter_context(self.served.provider())
        eventually(lambda: counted(self.tally.all())["watch pods"], 120)  # the reaper's first round
        self.at_start = self.tally.all()

    def one_round(self, who):
        provider, began = getattr(self, who), time.perf_counter()
        sandbox_id = provider.allocate("task", spec()).sandbox_id
        took = {"allocate": time.perf_counter() - began, "attach": []}
        try:
            self._await_report(sandbox_id)
            for _ in range(5):
                provider.close()  # so that attach starts as it would in a new process
                took["attach"].append(timed(provider.attach, sandbox_id))
            box = Sandbox(provider.attach(sandbox_id))
            expect(box.run("echo up").stdout, b"up\n")
            took["command"] = [timed(box.run, "true") for _ in range(20)]
        finally:
            provider.destroy(sandbox_id)
        return {(f"{verb}, {who}", self.size): seconds for verb, seconds in took.items()}

    def session(self):
        """For each operation, the provisioner's requests and its seconds of CPU."""
        costs, provider = collections.defaultdict(list), self.provisioner

        def step(name, operation, times=1):
            before = self.metric("process_cpu_seconds_total")
            with self.tally.during() as requests:
                results = [operation() for _ in range(times)]
            used = self.metric("process_cpu_seconds_total") - before
            costs[name].append((requests, used, times))
            return results[-1]

        def once():
            handle = step("allocate", lambda: provider.allocate("task", spec()))
            self._await_report(sandbox_id := handle.sandbox_id)
            box = Sandbox(step("attach", lambda: provider.attach(sandbox_id)))
            step("command", lambda: box.run("true"), COMMANDS)
            step("release", lambda: provider.release("task"))
            step("wake", lambda: box.run("true"))
            step("destroy", lambda: provider.destroy(sandbox_id))

        for _ in range(3):
            once()
        # The reaper's rounds fall into some, and add to them.
        return {name: min(runs, key=lambda run: len(run[0])) for name, runs in costs.items()}

    def idle_round(self):
        """All that an idle provisioner does from the end of one round to the end of the next."""

        def end_of_round():
            seen = len(self.tally.all())
            eventually(lambda: time.sleep(0.5) or len(self.tally.all()) > seen, 6 * REAP_SECONDS)
            time.sleep(REAP_SECONDS / 4)
            return len(self.tally.all()), self.metric("process_cpu_seconds_total")

        (seen, before), (_, after) = end_of_round(), end_of_round()
        return self.tally.all()[seen:], after - before, 1

    def admission_seconds(self):
        """How long one allocation keeps all others waiting, in every replica."""
        self.ledger.follow()
        quota, seconds = Quota(self.ledger, 2 * self.size, lambda tenant: None), []
        self.served.kill()  # its reaper would take these records, which have no sandbox
        for number in range(15):
            began = time.perf_counter()
            with quota.room(""):
                record = self.ledger.commit(f"sb-{number}", 0, created(f"sb-{number}"))
            seconds.append(time.perf_counter() - began)
            self.ledger.commit(record.id, 1, Event(kind="destroyed", sets={"state": "destroyed"}))
        return statistics.median(seconds)

    def metric(self, name):
        text = httpx.get(f"{self.served.url}/metrics", trust_env=False, verify=False).text
        return float(re.search(rf"^{name} (\S+)", text, re.MULTILINE)[1])

    def _await_report(self, sandbox_id):
        """The node tells of a start up to a second late, which is no part of an attach."""
        pod = partial(self.cluster.get, "pods", f"noeta-{sandbox_id}-0")
        eventually(lambda: "running" in container_state(pod()))

    def _await_removal(self):
        if namespace := getattr(self, "namespace", None):
            kubectl("delete", "namespace", namespace, "--ignore-not-found", "--timeout=600s")


def report(site, costs):
    print(f"\nA provisioner with {site.size:,} records:\n")
    print("| Operation | Requests | Objects listed | Its CPU, ms | Which |\n" + "| --- " * 5 + "|")
    for name, (requests, seconds, times) in costs.items():
        which = ", ".join(f"{n / times:g} {what}" for what, n in sorted(counted(requests).items()))
        amounts = len(requests), sum(one.items for one in requests), 1000 * seconds
        print(f"| {name} | {' | '.join(f'{n / times:.3g}' for n in amounts)} | {which} |")
    memory, turn = site.metric("process_resident_memory_bytes") / MIB, site.admission_seconds()
    print(
        f"\nIt started in {site.start_seconds:.1f} s, and holds {memory:.0f} MiB. Up to its "
        f"reaper's first round it listed {sum(one.items for one in site.at_start):,} objects. "
        f"The quota's lock is held for {1000 * turn:.1f} ms, which allows {1 / turn:.0f} "
        "allocations a second.",
        flush=True,
    )
