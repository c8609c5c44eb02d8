"""Spelling a `noeta-sandbox` command for a message, so that it works when pasted into any shell."""

import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Callable, Mapping

_DOCKER = ("HOST", "CONTEXT", "CONFIG", "TLS_VERIFY", "CERT_PATH")


class CommandLine:
    def __init__(self, variables: Callable[[], Mapping[str, object]] = dict) -> None:
        """`variables` lead a shell to the same sandboxes. No secret may be among them."""
        self._variables = variables

    def __call__(self, *arguments: str) -> str:
        """In backticks, to follow the word "run"."""
        lacks = " with NOETA_SANDBOX_TOKEN set" * bool(self._variables().get("NOETA_SANDBOX_URL"))
        return f"`{self.bare(*arguments)}`{lacks}"

    def bare(self, *arguments: str, program: str = "") -> str:
        """To be run as it is. `program` is another one that reads our variables."""
        variables = {name: str(value) for name, value in self._variables().items() if value}
        spell = _for_powershell if sys.platform == "win32" else _for_sh
        return spell(variables, [*([program] if program else _program()), *arguments])


def docker_variables() -> dict[str, str]:
    return {f"DOCKER_{name}": os.environ.get(f"DOCKER_{name}", "") for name in _DOCKER}


#: For a command that needs only the engine, as `build` does.
on_docker = CommandLine(docker_variables)


def _for_sh(variables: Mapping[str, str], words: list[str]) -> str:
    settings = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    return " ".join([*settings, shlex.join(words)])


def _for_powershell(variables: Mapping[str, str], words: list[str]) -> str:
    def quoted(text: str) -> str:
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"  # curly ones count too

    settings = [f"$env:{name}={quoted(value)};" for name, value in variables.items()]
    return " ".join([*settings, "&", *map(quoted, words)])


def _program() -> list[str]:
    """By its path, since another shell has not activated this environment."""
    script = os.path.join(sysconfig.get_path("scripts"), "noeta-sandbox")
    return [script] if os.access(script, os.X_OK) else [sys.executable, "-m", "noeta_sandbox"]
