"""A stop keeps /workspace, $HOME and the daemon's journal."""

from noeta_sandbox.calls import runs
from noeta_sandbox.cli.trials.bench import SECONDS, Bench, NotTried, output
from noeta_sandbox.errors import SandboxError, SandboxGone
from noeta_sandbox.settings.variables import provider_name

# A cluster may have to move the volume to another node.
_WAKE_SECONDS = 600
_PLACES = ("/workspace", "$HOME")
_REMEDIES = {
    "docker": "Under gVisor, give runsc the flag --overlay2=none, or unset `runtime`.",
    "kubernetes": "Set `storage_class` to one whose volumes outlive a pod, and see that neither "
    "`pod_template` nor a webhook mounts over these folders.",
    "remote": "Ask the provisioner's operator to run `noeta-sandbox doctor` with its settings.",
}


def wake(bench: Bench) -> str:
    box = bench.first
    output(box, " && ".join(f': >"{place}/.doctor"' for place in _PLACES))
    look = "; ".join(f"[ -e \"{place}/.doctor\" ] && echo '{place}'" for place in _PLACES)
    try:
        bench.provider.stop(box.id)
        (link := box._access.link()).greet(_WAKE_SECONDS)
        # Only a daemon that has found its journal knows of a restart.
        spec = runs.describe(look, None, None, SECONDS) | {"notice": True}
        run = runs.Run(link, spec, 4096)
        found = run.complete().stdout.decode(errors="replace").split()
    except SandboxGone as gone:
        del bench.first
        if "ephemeral" in gone.reason:
            raise NotTried("sandboxes are `ephemeral`, so a stop ends them") from gone
        raise
    lost = [place for place in _PLACES if place not in found]
    if lost := lost + ["the daemon's journal"] * (not run.notice):
        raise SandboxError(f"A stop loses {' and '.join(lost)}. {_REMEDIES[provider_name()]}")
    return "a stop kept /workspace, $HOME and the daemon's journal"
