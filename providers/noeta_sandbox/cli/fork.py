"""`noeta-sandbox fork`."""

from collections.abc import Sequence
from dataclasses import asdict

import click

from noeta_sandbox.cli.common import json_option, open_provider, print_json, resolve, say
from noeta_sandbox.cli.options import identifier, label_option


@click.command()
@click.argument("name", metavar="SANDBOX", type=identifier)
@click.argument("checkpoint_id", metavar="[CHECKPOINT]", type=identifier, required=False)
@label_option("A label besides those of SANDBOX. Repeatable.")
@json_option
def fork(
    name: str, checkpoint_id: str | None, label: Sequence[tuple[str, str]], as_json: bool
) -> None:
    """Make a sandbox with the same /workspace and $HOME, and print its id.

    With CHECKPOINT, it has that checkpoint's files. It never writes to your folders.
    """
    from noeta_sandbox.api import forks

    with open_provider() as provider:
        source_id = resolve(provider, name, or_destroyed=True)
        say("Forking...")
        task_id = forks.new_task()
        handle = forks.fork_from(provider, source_id, task_id, checkpoint_id or "", dict(label))
        if as_json:
            (info,) = (one for one in provider.list() if one.sandbox_id == handle.sandbox_id)
            print_json(asdict(info))
        else:
            click.echo(handle.sandbox_id)
