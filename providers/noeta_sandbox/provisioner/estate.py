"""All that the provisioner has, from which each request gets only its tenant's part."""

from noeta_sandbox.backends.base import Backend
from noeta_sandbox.backends.local.backend import LocalBackend
from noeta_sandbox.backends.remote.protocol import checked_sandbox_id
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.provisioner import audit
from noeta_sandbox.provisioner.allocations import Allocations
from noeta_sandbox.provisioner.holdings import Holdings
from noeta_sandbox.provisioner.policy import Policy
from noeta_sandbox.provisioner.previews import Previews
from noeta_sandbox.provisioner.quota import Quota
from noeta_sandbox.provisioner.service import Service
from noeta_sandbox.provisioner.settings import ProvisionerSettings
from noeta_sandbox.provisioner.tenants import Tenant, Tenants
from noeta_sandbox.transport.link import Link


class Estate:
    def __init__(self, backend: Backend, settings: ProvisionerSettings, tenants: Tenants) -> None:
        if not isinstance(backend, LocalBackend):
            raise ConfigError(
                "A provisioner serves an engine, not another provisioner. Set "
                "NOETA_SANDBOX_PROVIDER to docker or kubernetes."
            )
        self._backend = backend
        self._settings = settings
        self._allocations = Allocations()
        self.tenants = tenants
        self.previews = Previews(backend, settings, tenants)
        quota = Quota(backend.ledger, settings.max_sandboxes, tenants.max_sandboxes)
        backend.oversee(quota.room, audit.witness_reaper)

    def start(self) -> None:
        """Fails now if the ledger cannot be read, and not at the first request."""
        self._backend.ledger.follow()
        self._backend.ledger.live()
        self._backend.reap_in_background()

    def service_for(self, tenant: Tenant) -> Service:
        # What is nobody's may have been a tenant's, or become one's at any moment.
        keeps_house = self.tenants.file is None
        own = Holdings(self._backend, self.previews, tenant.name, keeps_house=keeps_house)
        policy = Policy(self._settings, self._backend.settings, tenant.rules)
        return Service(own, policy, self._allocations)

    def link(self, sandbox_id: str) -> Link:
        """For traffic, which must then show the link's key."""
        return self._backend.way_to(checked_sandbox_id(sandbox_id)).link()

    def tenant_of(self, sandbox_id: str) -> str:
        record = self._backend.record_of(sandbox_id)
        return record.tags.tenant if record else ""
