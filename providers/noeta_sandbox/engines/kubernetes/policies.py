"""The namespace's own policies, and holding a pod with open `egress` until they are in force."""

import inspect
import logging
import time
from collections.abc import Iterable

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.engines.kubernetes import manifests, probe
from noeta_sandbox.errors import EnginePermissionDenied
from noeta_sandbox.records.models import Record
from noeta_sandbox.transport.cluster import LABEL, Cluster, Object
from noeta_sandbox_tools import wire

_log = logging.getLogger("noeta_sandbox")
# How long a plugin may take over a new pod. Where it may never act, the wait is shorter.
_REQUIRED_SECONDS, _AUTO_SECONDS = 20, 6
# A plugin that was only late once must not leave all later pods without a gate.
_UNENFORCED_SECONDS = 600


class PolicyGate:
    def __init__(self, cluster: Cluster, mode: str) -> None:
        self._cluster = cluster
        self._mode = mode
        self._has_held = False
        self._skipped_until = 0.0

    def add_to(self, pod: Object, record: Record) -> None:
        """A host with no word of its own on the matter goes by the one that made the sandbox."""
        mode, blueprint = self._mode, record.blueprint
        if mode == "auto":
            mode = blueprint.placement.get("network_policy", mode)
        if mode == "required":
            arguments = _REQUIRED_SECONDS, wire.UNENFORCED
        elif mode == "auto" and self._may_be_enforced(pod):
            arguments = _AUTO_SECONDS, 0
        else:
            return
        command = [*wire.LAUNCH[:-1], "-c", inspect.getsource(probe), *map(str, arguments)]
        manifests.add_gate(pod, record, blueprint.daemon_image or blueprint.image, command)

    def learn(self, ending: Object) -> None:
        """From the `terminated` state of a gate."""
        if ending.get("exitCode") != 0:
            return
        if ending.get("message") != probe.STILL_OPEN:
            self._has_held, self._skipped_until = True, 0
        elif time.monotonic() >= self._skipped_until:
            self._skipped_until = 0 if self._has_held else time.monotonic() + _UNENFORCED_SECONDS
            _log.warning(
                "A sandbox started although it still reaches the API server, so the namespace's "
                "NetworkPolicy may not be in force. Set `network_policy` to 'required' to refuse "
                "such a start, or to 'off' not to wait for it."
            )

    def _may_be_enforced(self, pod: Object) -> bool:
        if time.monotonic() < self._skipped_until or pod["spec"].get("hostNetwork"):
            return False
        with ignoring(EnginePermissionDenied):
            return restrict(on_egress(self._cluster, pod).values())
        return True  # a Role that may not read the policies is still bound by them


def on_egress(cluster: Cluster, pod: Object) -> dict[str, Object]:
    """The specs of those that are not ours and govern what `pod` may reach, by name."""
    return {
        policy["metadata"]["name"]: policy["spec"]
        for policy in cluster.list("networkpolicies", f"!{LABEL}id")
        if governs_egress(policy["spec"], pod["metadata"]["labels"])
    }


def restrict(policies: Iterable[Object]) -> bool:
    """They add up, so one rule that names no peer and no port opens everything."""
    lists = [policy.get("egress") or [] for policy in policies]
    return bool(lists) and all(any(rule.values()) for rules in lists for rule in rules)


def governs_egress(policy: Object, labels: dict[str, str]) -> bool:
    selector = policy.get("podSelector", {})
    return (
        "Egress" in policy["policyTypes"]
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(_holds(term, labels) for term in selector.get("matchExpressions", []))
    )


def _holds(term: Object, labels: dict[str, str]) -> bool:
    value = labels.get(term["key"])
    found = value in term["values"] if term["operator"] in ("In", "NotIn") else value is not None
    return found == (term["operator"] in ("In", "Exists"))
