import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.provisioners import running


@pytest.mark.slow
def test_callers_on_two_replicas_get_one_sandbox_and_need_one_place(provisioner, remote, tmp_path):
    (tmp_path / "notes").write_text("mine")
    together = threading.Barrier(8)

    def visit(replica):
        with replica.provider() as provider:
            together.wait()
            with provider.open("shared", workspace=tmp_path) as box:
                return box.id, box.files.read("notes")

    with (
        running(serve=provisioner.serve, **provisioner.settings) as second,
        ThreadPoolExecutor(8) as threads,
    ):
        seen = list(threads.map(visit, [provisioner, second] * 4))
        (info,) = remote.list()
    assert seen == [(info.sandbox_id, b"mine")] * 8
