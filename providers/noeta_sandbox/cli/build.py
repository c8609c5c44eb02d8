"""`noeta-sandbox build`."""

import click

from noeta_sandbox.basics.system import require_unix
from noeta_sandbox.cli.common import say
from noeta_sandbox.cli.log import show_log


@click.command()
@click.option("--apt", metavar="PKG", multiple=True, help="Add a Debian package. Repeatable.")
@click.option("--pip", metavar="PKG", multiple=True, help="Add a Python package. Repeatable.")
@click.option("--base", metavar="IMAGE", help="Add the browser to this Debian or Ubuntu image.")
@click.option("--refresh", is_flag=True, help="Use no cache, to take current security updates.")
@click.option("--tag", metavar="NAME", help="A name of your own for the result.")
@click.option("--network", metavar="NAME", help="The Docker network for the build, such as 'host'.")
@click.option("--platform", metavar="NAME", help="The processor to build for, as in linux/amd64.")
def build(
    apt: tuple[str, ...],
    pip: tuple[str, ...],
    base: str | None,
    refresh: bool,
    tag: str | None,
    network: str | None,
    platform: str | None,
) -> None:
    """Build the sandbox image, or add the browser to yours, and print the tag.

    The sandbox image starts from NOETA_SANDBOX_BASE_IMAGE, which may name a mirror's Debian. Its
    tag follows its sources, not its base, so providers use the latest build.

    With --apt, --pip or --base the result is another image: set NOETA_SANDBOX_IMAGE to its tag.

    The builder's output goes to a log in the state folder. --verbose shows it too.
    """
    require_unix("Building an image")
    from noeta_sandbox.engines.docker import image
    from noeta_sandbox.engines.docker.api import connect
    from noeta_sandbox.settings import DockerSettings

    show_log()
    given = {"build_network": network, "platform": platform}
    settings = DockerSettings.load(**{name: value for name, value in given.items() if value})
    packages = image.Packages(apt, pip)
    own_base = base if base != settings.base_image else None
    with connect() as api:
        ours = image.our_tag(api, settings)
        if refresh or not (own_base or packages):
            image.build(api, settings, refresh=refresh)
        if own_base:
            tag = image.derive(api, own_base, settings, tag=tag, packages=packages, refresh=refresh)
        elif packages:
            tag = image.extend(api, packages, settings, tag=tag)
        elif tag:
            image.add_tag(api, ours, tag)
    if packages:
        say(f"To use it, pass image={tag!r}, or set NOETA_SANDBOX_IMAGE to that.")
    click.echo(tag or ours)
