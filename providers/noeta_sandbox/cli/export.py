"""`noeta-sandbox export`."""

import sys

import click

from noeta_sandbox.cli.common import open_provider
from noeta_sandbox.cli.options import identifier


@click.command()
@click.argument("checkpoint_id", metavar="CHECKPOINT", type=identifier)
@click.argument("file")
def export(checkpoint_id: str, file: str) -> None:
    """Write a checkpoint as a tar file. A FILE of - is standard output.

    It holds the folder workspace, and home if the checkpoint has $HOME.
    """
    if file == "-" and sys.stdout.isatty():
        raise click.UsageError("A tar is not for a terminal. Name a file, or pipe it.")
    with open_provider() as provider:
        provider.export_checkpoint(checkpoint_id, sys.stdout.buffer if file == "-" else file)
