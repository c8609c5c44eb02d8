from unittest import mock

from noeta_sandbox.engines.kubernetes import manifests


def policy_in_force():
    """The gate probes a closed port of its own pod, as if a policy had refused it from the start.

    Use it with `network_policy="required"`.
    """
    add_gate = manifests.add_gate
    closed = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "1"}

    def aimed_at_itself(pod, *arguments):
        add_gate(pod, *arguments)
        pod["spec"]["initContainers"][0]["env"] = manifests.variables(closed)

    return mock.patch.object(manifests, "add_gate", aimed_at_itself)
