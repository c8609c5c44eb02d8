"""`noeta-sandbox build`."""

from functools import partial

import click

from noeta_sandbox.cli.log import show_log


@click.command()
@click.option("--base", metavar="IMAGE", help="Add the browser to this Debian or Ubuntu image.")
@click.option("--tag", metavar="NAME", help="A name of your own for the result.")
@click.option("--network", metavar="NAME", help="The Docker network for the build, such as 'host'.")
def build(base: str | None, tag: str | None, network: str | None) -> None:
    """Build the sandbox image, or add the browser to yours, and print the tag.

    The sandbox image starts from NOETA_SANDBOX_BASE_IMAGE, which may name a mirror's Debian. Its
    tag follows its sources, not its base, so providers use the latest build.
    """
    from noeta_sandbox.engines.docker import image
    from noeta_sandbox.engines.docker.api import connect
    from noeta_sandbox.settings import DockerSettings

    show_log()
    settings = DockerSettings.load(**({"build_network": network} if network else {}))
    progress = partial(click.echo, err=True)
    with connect() as api:
        if base and base != settings.base_image:
            tag = image.derive(api, base, settings, tag=tag, progress=progress)
        else:
            image.build(
                api, base=settings.base_image, network=settings.build_network, progress=progress
            )
            if tag:
                image.add_tag(api, image.default_tag(), tag)
    click.echo(tag or image.default_tag())
