"""All that we use of the SDK beyond `noeta.sdk`. An upgrade that moves it breaks only this file."""

import copy
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NoReturn

from noeta.builtins.fs.impl import build_fs_session_pack
from noeta.execution.session_pack import PackContribution, SessionBuildContext
from noeta.runtime.env import scrub_env
from noeta.runtime.exec_env import ExclusiveCreateExists, ExclusiveCreateFailed, TreeSnapshot
from noeta.runtime.subproc import RunOutcome
from noeta.sdk import Client, DriveOutcome, EventEnvelope

from noeta_sandbox.errors import ConfigError

__all__ = [
    "ExclusiveCreateExists",
    "ExclusiveCreateFailed",
    "PackContribution",
    "Proxy",
    "RunOutcome",
    "SessionBuildContext",
    "TreeSnapshot",
    "build_fs_session_pack",
    "fall_back_on_recorded_sandbox",
    "rewind_in_sandbox",
    "scrub_env",
]

# Each private method that a rewind is steered through, and the names that it must still use.
_REWIND_USES = {
    "rewind": {"_host", "_rewind_keep_through", "_restore_files"},
    "_restore_files": {"workspace_dir_for"},
}


class Proxy:
    def __init__(self, inner: object, **overrides: object) -> None:
        self._inner = inner
        vars(self).update(overrides)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


def rewind_in_sandbox(
    client: Client, task_id: str, binding: EventEnvelope, **arguments: Any
) -> DriveOutcome:
    """The SDK's own rewind, on a copy of its driver that knows no files but the sandbox's."""
    driver = copy.copy(_private(client, "_driver"))
    for method, names in _REWIND_USES.items():
        if missing := names - set(_private(driver, method).__code__.co_names):
            _refuse_this_sdk(min(missing))
    host, boundary = _private(driver, "_host"), _private(driver, "_rewind_keep_through")
    resolve = _private(host, "exec_env_for_ref")
    if _private(host, "_sandbox") is None:
        raise ConfigError(
            f"Task {task_id} ran in a sandbox, and this Client has no sandbox provider, so it "
            "would undo the task's edits on this machine. Nothing was rewound. Use "
            "sandboxed_client, or set HostConfig.sandbox_provider."
        )
    # The SDK would go back to before the binding, and so forget that there is a sandbox.
    earliest = binding.seq if binding.task_id == task_id else 0
    driver._rewind_keep_through = lambda *found: max(boundary(*found), earliest)
    driver._host = Proxy(
        host,
        exec_env_for_ref=lambda ref: resolve(ref or binding.payload.exec_env_ref),
        workspace_dir_for=lambda _: _refuse_this_sdk("exec_env_for_ref"),
    )
    outcome: DriveOutcome = driver.rewind(task_id, **arguments)
    return outcome


def fall_back_on_recorded_sandbox(client: Client, recorded: Callable[[str], str | None]) -> None:
    """For a task whose state names no sandbox, `client` runs it in the one that `recorded` does."""
    host = _private(client, "_host")
    in_state = _private(host, "_bound_exec_env_ref_for")
    host._bound_exec_env_ref_for = lambda task: in_state(task) or recorded(task.task_id)


def _private(owner: object, name: str) -> Any:
    return getattr(owner, name) if hasattr(owner, name) else _refuse_this_sdk(name)


def _refuse_this_sdk(name: str) -> NoReturn:
    raise ConfigError(
        f"noeta-sdk {version('noeta-sdk')} has changed `{name}`, which noeta-sandbox needs to keep "
        "a rewound task away from this machine's files. Upgrade noeta-sandbox, or install "
        "noeta-sdk==0.6.42."
    )
