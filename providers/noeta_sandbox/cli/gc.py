"""`noeta-sandbox gc`."""

import click

from noeta_sandbox.cli.common import json_option, open_provider, say, show
from noeta_sandbox.views import Reaped


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would be done.")
@json_option
def gc(dry_run: bool, as_json: bool) -> None:
    """Destroy expired sandboxes, and finish what dead processes began."""
    with open_provider() as provider:
        report(provider.reap(dry_run=dry_run), dry_run, as_json)


def report(reaped: list[Reaped], dry_run: bool, as_json: bool) -> None:
    show(reaped, as_json, empty="Nothing to do.", hide=["size"])
    if sizes := [item.size for item in reaped if item.action == "freed"]:
        verb = "Would free" if dry_run else "Freed"
        say(f"{verb} {sum(sizes) / 1e6:,.0f} MB in {len(sizes)} image(s) and volume(s).")
    if dry_run and reaped and not as_json:
        click.echo("This was a dry run: nothing was changed.", err=True)
    raise SystemExit(1 if any(item.action == "failed" for item in reaped) else 0)
