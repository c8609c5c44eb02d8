"""The log on stderr: warnings always, and the debug log with `-v`."""

import logging
from datetime import datetime

import click

from noeta_sandbox.basics.debug import described
from noeta_sandbox.basics.text import printable

_log = logging.getLogger("noeta_sandbox")


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = record.exc_info and record.exc_info[1]
        if record.levelno >= logging.WARNING:
            line = f"Warning: {record.getMessage()}" + (f" ({cause})" if cause else "")
        else:
            at = datetime.fromtimestamp(record.created).time().isoformat("milliseconds")
            line = f"{at} {record.getMessage()}" + (f" ({described(cause)})" if cause else "")
        try:
            click.echo(printable(line), err=True)  # it can quote a sandbox
        except OSError:  # stderr is closed. Not `ignoring`, whose line would come back here.
            return


def show_log() -> None:
    """As the last resort, so that `serve`, which has a log of its own, gets each line once."""
    logging.lastResort = _Lines(_log.getEffectiveLevel())


def _be_verbose(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted:
        _log.setLevel(logging.DEBUG)  # ours alone: the libraries' logs hold headers and bodies
        show_log()


verbose_option = click.option(
    "--verbose",
    "-v",
    is_flag=True,
    expose_value=False,
    callback=_be_verbose,
    help="Log each engine call, connection, wake and retry to stderr, with its time.",
)
