"""`noeta-sandbox checkpoint` and `restore`."""

from dataclasses import asdict

import click

from noeta_sandbox.cli.common import json_option, open_provider, print_json, resolve, say, show
from noeta_sandbox.cli.options import identifier, utf8


@click.command()
@click.argument("name", metavar="SANDBOX", type=identifier)
@click.option("--label", type=utf8, metavar="TEXT", help="A note to keep with the new checkpoint.")
@click.option("--home", is_flag=True, help="Save $HOME too.")
@click.option("--list", "listing", is_flag=True, help="List the sandbox's checkpoints instead.")
@click.option("--delete", metavar="CHECKPOINT", help="Delete one of its checkpoints instead.")
@json_option
def checkpoint(
    name: str, label: str | None, home: bool, listing: bool, delete: str | None, as_json: bool
) -> None:
    """Save /workspace, and print the checkpoint's id."""
    if (label is not None) + listing + (delete is not None) > 1:
        raise click.UsageError("Give only one of --label, --list and --delete.")
    if home and (listing or delete is not None):
        raise click.UsageError("--home is for a new checkpoint. Leave it out.")
    with open_provider() as provider:
        sandbox_id = resolve(provider, name, or_destroyed=True)
        if listing:
            saved = provider.checkpoints(sandbox_id)
            show(saved, as_json, empty="No checkpoints.", hide=["sandbox_id", "sha256"])
            return
        if delete is None:
            say("Saving /workspace and $HOME..." if home else "Saving /workspace...")
            subject = provider.checkpoint(sandbox_id, label=label or "", home=home)
        else:
            own = {each.checkpoint_id: each for each in provider.checkpoints(sandbox_id)}
            if delete not in own:
                raise click.ClickException(
                    f"Sandbox {sandbox_id} has no checkpoint {delete!r}. --list shows those it has."
                )
            provider.delete_checkpoint(subject := own[delete])
    if as_json:
        print_json(asdict(subject))
    else:
        click.echo(subject.checkpoint_id)


@click.command()
@click.argument("name", metavar="SANDBOX")
@click.argument("checkpoint_id", metavar="CHECKPOINT", type=identifier)
@json_option
def restore(name: str, checkpoint_id: str, as_json: bool) -> None:
    """Make /workspace equal to a checkpoint.

    Prints the id of a new checkpoint of what was replaced.
    """
    with open_provider() as provider:
        sandbox_id = resolve(provider, name)
        say("Restoring /workspace...")
        replaced = provider.restore(sandbox_id, checkpoint_id)
    if as_json:
        print_json(asdict(replaced))
    else:
        say("Restored. To undo it, restore this checkpoint:")
        click.echo(replaced.checkpoint_id)
