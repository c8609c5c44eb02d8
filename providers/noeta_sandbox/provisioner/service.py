"""The provider as the provisioner offers it: within the policy, and with keys for handles."""

from noeta.sdk import MountSpec, SandboxSpec

from noeta_sandbox.api.provider import Provider
from noeta_sandbox.backends.local.backend import EngineProvider
from noeta_sandbox.backends.remote.protocol import (
    Allocation,
    Grant,
    checked_checkpoint_id,
    checked_sandbox_id,
)
from noeta_sandbox.errors import CheckpointError, ConfigError
from noeta_sandbox.provisioner.allocations import Allocations
from noeta_sandbox.provisioner.policy import Policy, Quota
from noeta_sandbox.provisioner.settings import ProvisionerSettings
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox.transport.link import Link
from noeta_sandbox.views import Checkpoint


class Service:
    def __init__(self, provider: Provider, settings: ProvisionerSettings) -> None:
        if not isinstance(provider, EngineProvider):
            raise ConfigError(
                "A provisioner serves an engine, not another provisioner. Set "
                "NOETA_SANDBOX_PROVIDER to docker or kubernetes."
            )
        self.provider = provider
        self._policy = Policy(settings, provider._settings)
        self._quota = Quota(settings.max_sandboxes, provider._lifecycle.ledger.live)
        self.allocations = Allocations(provider._lifecycle.ledger.live, self.destroy)

    def start(self) -> None:
        """Fails now if the ledger cannot be read, and not at the first request."""
        self.provider._lifecycle.ledger.live()
        self.provider._reaper.run_in_background()

    def allocate(self, request: Allocation, request_id: str = "") -> Grant:
        mounts = (MountSpec(m.source, m.target, m.mode, m.kind) for m in request.mounts)
        spec = SandboxSpec(request.image, tuple(mounts), request.resources, request.env)
        self._policy.check(spec)
        checkpoint = self._archived(request.checkpoint) if request.checkpoint else None
        task_id = request.task_id

        def make() -> str:
            with self._quota.room(task_id):
                return self.provider._allocate(task_id, spec, checkpoint, request_id).sandbox_id

        if not request_id:
            return self._grant(make(), task_id)
        made = self.allocations.once(request_id, task_id, make, reuse=checkpoint is None)
        return self._grant(made, task_id)

    def confirm(self, sandbox_id: str) -> None:
        self.provider._hand_over(sandbox_id)

    def attach(self, sandbox_id: str) -> Grant:
        return self.grant(self.provider.attach(sandbox_id).sandbox_id)

    def grant(self, sandbox_id: str) -> Grant:
        return self._grant(sandbox_id, self.provider._lifecycle.find(sandbox_id).task_id)

    def link(self, sandbox_id: str) -> Link:
        return self.provider._links.get(checked_sandbox_id(sandbox_id))

    def release(self, task_id: str, keep: bool | None) -> None:
        self.provider._release(task_id, keep=keep)

    def destroy(self, sandbox_id: str, reason: str) -> None:
        self.provider._destroy(sandbox_id, reason)

    def checkpoint(self, sandbox_id: str, label: str) -> Checkpoint:
        self._require_archives()
        return self.provider.checkpoint(sandbox_id, label=label)

    def restore(self, sandbox_id: str, checkpoint_id: str) -> Checkpoint:
        return self.provider.restore(sandbox_id, self._archived(checkpoint_id))

    def _grant(self, sandbox_id: str, task_id: str) -> Grant:
        return Grant(
            sandbox_id=sandbox_id,
            task_id=task_id,
            key=self.link(sandbox_id).key,
            max_archive_size=self.provider._settings.max_archive_size,
        )

    def _archived(self, checkpoint_id: str) -> str:
        self._require_archives()
        return checked_checkpoint_id(checkpoint_id)

    def _require_archives(self) -> None:
        """Docker's ledger is in `state_dir` too, so there every replica has the archives."""
        settings = self.provider._settings
        if (
            not isinstance(settings, DockerSettings)
            and "state_dir" not in settings.model_fields_set
        ):
            raise CheckpointError(
                "This provisioner has nowhere to keep checkpoints. Ask its operator to set "
                "NOETA_SANDBOX_STATE_DIR to a volume that all replicas share."
            )
