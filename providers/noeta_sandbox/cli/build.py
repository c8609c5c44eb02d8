"""`noeta-sandbox build`."""

from functools import partial

import click


@click.command()
@click.option("--base", metavar="IMAGE", help="The Debian image to build on, such as a mirror's.")
@click.option("--network", metavar="NAME", help="The Docker network for the build, such as 'host'.")
def build(base: str | None, network: str | None) -> None:
    """Build the sandbox image and print its tag.

    The tag follows the image's sources, not its base, so providers use the latest build.
    """
    from noeta_sandbox.engines.docker import image
    from noeta_sandbox.engines.docker.api import connect
    from noeta_sandbox.settings import DockerSettings

    settings = DockerSettings.load()
    with connect() as api:
        image.build(
            api,
            base=base or settings.base_image,
            network=network or settings.build_network,
            progress=partial(click.echo, err=True),
        )
    click.echo(image.default_tag())
