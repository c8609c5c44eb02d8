"""`noeta-sandbox demo`."""

from pathlib import Path

import click


@click.command()
@click.option(
    "--output",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="noeta-sandbox-demo",
    show_default=True,
    help="The folder for the screenshot.",
)
def demo(output: Path) -> None:
    """Watch an agent build and use a site in a sandbox.

    The session and the sandbox are real. The model is a script, so no API key is needed.
    """
    from noeta_sandbox.demo import session

    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.BadParameter(
            f"cannot make the folder {output}: {error.strerror}.", param_hint="--output"
        ) from error
    screenshot = output.absolute() / "screenshot.png"
    screenshot.write_bytes(session.run(click.echo))
    click.echo(f"Screenshot: {screenshot}")
