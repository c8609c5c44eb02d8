"""`noeta-sandbox mcp`."""

import threading
from concurrent.futures import Future
from typing import Any

import click

from noeta_sandbox.basics.debug import ignored
from noeta_sandbox.cli.common import say
from noeta_sandbox.cli.fresh import named_or_fresh, sandbox_options


def _browser_tools(text: str) -> tuple[str, ...]:
    from noeta_sandbox.integrations.noeta.browser_tools import choose

    return choose(text == "all" or [name.strip() for name in text.split(",")])


@click.command()
@sandbox_options
@click.option(
    "--browser-tools",
    type=_browser_tools,
    metavar="all|NAMES",
    help="Add further browser tools, such as console,press,evaluate.",
)
@click.argument("name", metavar="[SANDBOX]", required=False)
def mcp(name: str | None, browser_tools: tuple[str, ...] | None, **wanted: Any) -> None:
    """Serve a sandbox to an MCP client over stdio.

    The client gets its shell, files and browser. Without SANDBOX, a new one is made, and
    destroyed when the client leaves.
    """
    try:
        from noeta_sandbox.cli.mcp_tools import Tools
    except ImportError as error:
        raise click.ClickException(
            f"This command needs the mcp extra ({error}). In the checkout: pip install '.[mcp]'"
        ) from error

    with named_or_fresh(name, wanted) as sandbox:
        tools = Tools(sandbox)
        ended: Future[None] = Future()

        def serve() -> None:
            try:
                tools.server(browser_tools or ()).run("stdio")
                ended.set_result(None)
            except BaseException as error:
                ended.set_exception(error)

        say(f"Serving sandbox {sandbox.id} on stdin and stdout.")
        # The server's read of stdin cannot be cancelled, so a signal must not have to wait for it.
        threading.Thread(target=serve, daemon=True).start()
        try:
            ended.result()
        except* BrokenPipeError:
            ignored()  # the client has left
        finally:
            tools.kill_commands()
