"""`noeta-sandbox port`."""

import json
import threading

import click

from noeta_sandbox.cli.common import attached, json_option, say

_PORT = click.IntRange(1, 65535)


@click.command()
@click.argument("name", metavar="SANDBOX")
@click.argument("number", metavar="PORT", type=_PORT)
@click.option("--local", type=_PORT, metavar="PORT", help="The port here, if not any free one.")
@json_option
def port(name: str, number: int, local: int | None, as_json: bool) -> None:
    """Forward a local port to a sandbox's, until Ctrl-C.

    Prints the address, which is on this machine's loopback.
    """
    with attached(name) as sandbox:
        url = sandbox.url(number, local_port=local or 0)
        # One line, since a reader cannot wait for the end of the output.
        record = json.dumps({"sandbox_id": sandbox.id, "port": number, "url": url})
        click.echo(record if as_json else url)
        say(f"Forwarding to port {number}. Press Ctrl-C to stop.")
        threading.Event().wait()
