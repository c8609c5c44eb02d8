import pytest
from noeta.sdk import MountSpec

from noeta_sandbox import AccessDenied, QuotaExceeded
from tests.support.process_engine import ProcessProvider


def test_a_fork_counts_against_the_quota(remote):
    with remote.sandbox() as box, box.fork() as twin:
        with pytest.raises(QuotaExceeded), twin.fork():
            pass
        assert len(remote.list()) == 2


def test_a_sandbox_that_the_policy_would_refuse_is_not_forked(provisioner, remote, tmp_path):
    with (
        ProcessProvider(state_dir=provisioner.settings["state_dir"]) as operator,
        operator.sandbox(mounts=[MountSpec(str(tmp_path), "/data", "ro")]) as box,
        pytest.raises(AccessDenied, match="none of its own paths"),
        remote.fork(box.id),
    ):
        pass
