"""`noeta-sandbox prune`."""

from typing import TYPE_CHECKING, cast

import click

from noeta_sandbox.basics.debug import ignored
from noeta_sandbox.basics.units import parse_duration
from noeta_sandbox.cli import options
from noeta_sandbox.cli.common import json_option, open_provider, say
from noeta_sandbox.cli.gc import report
from noeta_sandbox.errors import ConfigError, SandboxError
from noeta_sandbox.settings.variables import provider_name
from noeta_sandbox.views import UNNAMED, Reaped

if TYPE_CHECKING:
    from noeta_sandbox.api.docker import DockerProvider
    from noeta_sandbox.api.provider import Provider


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@click.option("--only", type=click.Choice(["images", "set-aside"]), help="Leave the other kind.")
@click.option(
    "--older-than",
    type=options.spelled(parse_duration),
    metavar="DURATION",
    default="1d",
    show_default=True,
    help="Keep the images and volumes that were made within this time.",
)
@json_option
def prune(dry_run: bool, only: str | None, older_than: str, as_json: bool) -> None:
    """Free old images, and remove the sandboxes and checkpoints that are set aside.

    On Docker it frees the images and runtime volumes of other releases and earlier builds. It
    keeps those that a sandbox or a container needs, and each image that you named.

    What is set aside has no record, as after an older ledger was put back. It may hold the only
    copy of someone's files, and works again if its record returns.
    """
    on_docker = provider_name() == "docker"
    if only == "images" and not on_docker:
        raise ConfigError(
            "Images are freed only on Docker. Run this on the engine's machine, with "
            "NOETA_SANDBOX_PROVIDER=docker. A cluster's nodes free their own."
        )
    with open_provider() as provider:
        done = [] if only == "images" else provider.prune(dry_run=dry_run)
        if on_docker and only != "set-aside":
            try:
                docker = cast("DockerProvider", provider)
                done += docker.prune_images(older_than=older_than, dry_run=dry_run)
            except SandboxError as error:  # what has been removed by now must still be told
                done.append(Reaped("images", "failed", str(error)))
    if young := sum(each.action == "kept" for each in done):
        say(
            f"Keeping {young} unused image(s) and volume(s) less than {older_than} old. "
            "To free them too, add --older-than 0."
        )
    report([each for each in done if each.action != "kept"], dry_run, as_json)


def describe_set_aside(provider: "Provider") -> str | None:
    try:
        unnamed = [each for each in provider.prune(dry_run=True) if each.reason == UNNAMED]
    except SandboxError:  # there is no engine to hold anything, or an earlier provisioner
        ignored()
        return None
    if not unnamed:
        return None
    archives = sum(each.action == "swept" for each in unnamed)
    return (
        f"Set aside, because no record names them: {len(unnamed) - archives} sandbox(es) and "
        f"{archives} checkpoint(s). They work again if the newer ledger is put back. "
        f"To list them, run {provider._command('prune', '--dry-run')}. Without --dry-run, that "
        "removes them."
    )
