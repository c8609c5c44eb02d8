"""What a `Provider` takes from its settings, whichever backend it has."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from noeta_sandbox.basics.command_line import CommandLine, docker_variables
from noeta_sandbox.settings import DockerSettings, Settings
from noeta_sandbox.settings.outbound import Outbound
from noeta_sandbox.settings.variables import variable

if TYPE_CHECKING:
    from noeta_sandbox.settings.remote import RemoteSettings

# What a command needs in order to find a sandbox and to pull from it. Never add a secret.
_WHEREABOUTS = ("url", "ca_file", "dial", "max_archive_size")


class Wiring(TypedDict):
    state_dir: Path
    sync: bool
    lazy_start: bool
    exclude: Sequence[str]
    outbound: Outbound
    command: CommandLine


def wiring(
    name: str, settings: "Settings | RemoteSettings", more: Callable[[], Mapping[str, str]] = dict
) -> Wiring:
    """`name` is the provider's on the command line. `more` gives variables of its engine."""
    chosen = {"provider": name, "state_dir": settings.state_dir}
    chosen |= settings.model_dump(include=set(_WHEREABOUTS), exclude_defaults=True)
    variables = {variable(setting): value for setting, value in chosen.items()}
    if isinstance(settings, DockerSettings):
        variables |= docker_variables()
    return Wiring(
        state_dir=settings.state_dir,
        sync=settings.sync,
        lazy_start=settings.lazy_start,
        exclude=settings.exclude,
        outbound=Outbound(settings.egress, settings.secrets),
        command=CommandLine(lambda: {**variables, **more()}),
    )
