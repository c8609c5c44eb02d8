"""`noeta-sandbox build`."""

from functools import partial

import click

from noeta_sandbox.cli.log import show_log


@click.command()
@click.option("--apt", metavar="PKG", multiple=True, help="Add a Debian package. Repeatable.")
@click.option("--pip", metavar="PKG", multiple=True, help="Add a Python package. Repeatable.")
@click.option("--base", metavar="IMAGE", help="Add the browser to this Debian or Ubuntu image.")
@click.option("--refresh", is_flag=True, help="Use no cache, to take current security updates.")
@click.option("--tag", metavar="NAME", help="A name of your own for the result.")
@click.option("--network", metavar="NAME", help="The Docker network for the build, such as 'host'.")
def build(
    apt: tuple[str, ...],
    pip: tuple[str, ...],
    base: str | None,
    refresh: bool,
    tag: str | None,
    network: str | None,
) -> None:
    """Build the sandbox image, or add the browser to yours, and print the tag.

    The sandbox image starts from NOETA_SANDBOX_BASE_IMAGE, which may name a mirror's Debian. Its
    tag follows its sources, not its base, so providers use the latest build.

    With --apt, --pip or --base the result is another image: set NOETA_SANDBOX_IMAGE to its tag.
    """
    from noeta_sandbox.engines.docker import image
    from noeta_sandbox.engines.docker.api import connect
    from noeta_sandbox.settings import DockerSettings

    show_log()
    settings = DockerSettings.load(**({"build_network": network} if network else {}))
    packages = image.Packages(apt, pip)
    own_base = base if base != settings.base_image else None
    progress = partial(click.echo, err=True)
    with connect() as api:
        if refresh or not (own_base or packages):
            image.build(
                api,
                base=settings.base_image,
                network=settings.build_network,
                progress=progress,
                refresh=refresh,
            )
        if own_base:
            tag = image.derive(
                api,
                own_base,
                settings,
                tag=tag,
                packages=packages,
                refresh=refresh,
                progress=progress,
            )
        elif packages:
            tag = image.extend(api, packages, settings, tag=tag, progress=progress)
        elif tag:
            image.add_tag(api, image.default_tag(), tag)
    if packages:
        progress(f"To use it, pass image={tag!r}, or set NOETA_SANDBOX_IMAGE to that.")
    click.echo(tag or image.default_tag())
