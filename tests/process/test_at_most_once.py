import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from noeta_sandbox import Sandbox
from tests.support.faulty import CuttingProxy
from tests.support.stock import Stock, allocate


@pytest.mark.parametrize("path", ["native", "stock"])
@pytest.mark.slow
def test_a_thousand_commands_through_cut_connections_leave_a_thousand_lines(provider, path):
    box = allocate(provider)
    with CuttingProxy(seed=1, mean_bytes=2000).before(provider) as proxy:
        handle = provider._handle(box.id)
        run = Sandbox(handle).run if path == "native" else Stock(handle).run
        with ThreadPoolExecutor(4) as pool:
            outputs = list(pool.map(lambda n: run(f"echo {n} | tee -a lines").stdout, range(1000)))
    assert proxy.cuts > 200
    assert outputs == [b"%d\n" % n for n in range(1000)]
    lines = Stock(provider.attach(box.ref)).out("cat lines").split()
    assert sorted(map(int, lines)) == list(range(1000))


@pytest.mark.slow
def test_other_mutations_and_streams_are_exact_through_cut_connections(provider):
    sandbox = Sandbox(allocate(provider).handle)
    with CuttingProxy(seed=2, mean_bytes=1500).before(provider) as proxy:
        for n in range(60):
            sandbox.files.write("once", str(n), exclusive=True)
            assert sandbox.files.read("once") == b"%d" % n
            sandbox.files.remove("once")
        job = sandbox.jobs.start("for n in {1..40}; do echo $n; sleep .02; done")
        seen = b""
        while (output := sandbox.jobs.read(job)).data or output.job.status == "running":
            seen += output.data
    assert (seen.split(), len(sandbox.jobs.list())) == ([b"%d" % n for n in range(1, 41)], 1)
    assert proxy.cuts > 30

    data, pieces = random.Random(2).randbytes(4_000_000), []
    sandbox.files.write("data", data)
    with CuttingProxy(seed=3, mean_bytes=300_000).before(provider) as proxy:
        sandbox.run("cat data", on_stdout=pieces.append)
    assert b"".join(pieces) == data
    assert proxy.cuts > 5
