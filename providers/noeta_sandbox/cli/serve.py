"""`serve`: the provisioner."""

import signal
from pathlib import Path

import click

from noeta_sandbox.basics.system import require_unix
from noeta_sandbox.cli import options, signals
from noeta_sandbox.cli.common import open_provider
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.settings.variables import provider_name


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True)
@click.option("--tls-cert", type=options.file, metavar="FILE", help="A PEM certificate.")
@click.option("--tls-key", type=options.file, metavar="FILE", help="Its private key.")
def serve(host: str, port: int, tls_cert: Path | None, tls_key: Path | None) -> None:
    """Offer sandboxes over HTTP, to RemoteProvider.

    Needs a token in NOETA_SANDBOX_TOKEN, a file of them in NOETA_SANDBOX_TOKEN_FILE, or
    tenants in NOETA_SANDBOX_TENANTS_FILE.
    """
    from noeta_sandbox.provisioner.settings import ProvisionerSettings
    from noeta_sandbox.provisioner.tenants import Tenants
    from noeta_sandbox.provisioner.tokens import Tokens

    require_unix("The provisioner")
    tls = {"tls_cert": tls_cert, "tls_key": tls_key}
    settings = ProvisionerSettings.load(**{name: path for name, path in tls.items() if path})
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise click.UsageError("Give both --tls-cert and --tls-key, or neither.")
    tokens = Tokens(settings.token, settings.token_file, required=not settings.tenants_file)
    tenants = Tenants(settings.tenants_file, tokens)
    try:
        from noeta_sandbox.provisioner.door import Door
        from noeta_sandbox.provisioner.estate import Estate
        from noeta_sandbox.provisioner.server import Server, allow_many_connections
        from noeta_sandbox.provisioner.telemetry import log_as_json
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"The provisioner needs {error.name}. In the checkout: pip install '.[serve]'"
        ) from error

    log_as_json()
    allow_many_connections()
    # A URL in this shell is for its clients.
    engine = provider_name(default="docker")
    with open_provider(engine, reap_interval=settings.reap_interval) as provider:
        estate = Estate(provider._backend, settings, tenants)
        server = Server(Door(estate), host, port, settings.tls_cert, settings.tls_key)
        estate.start()
        # uvicorn raises the signal again once it has stopped, but a graceful end is no failure.
        with signals.handled(
            (signal.SIGINT, signal.SIGTERM), lambda number: server.handle_exit(number, None)
        ):
            server.run()
