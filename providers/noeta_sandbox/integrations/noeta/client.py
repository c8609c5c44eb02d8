"""`sandboxed_client`: a Noeta `Client` with everything wired."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, overload

from noeta.sdk import (
    Client,
    DeleteTaskResult,
    DriveOutcome,
    HostConfig,
    MountSpec,
    Options,
    PluginSet,
    SandboxSpec,
    load_plugins,
)

from noeta_sandbox.api.provider import Provider
from noeta_sandbox.api.rewinds import bindings_of, keep_in_sandbox
from noeta_sandbox.basics.arguments import checked
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.integrations.noeta import browser_pack, plugin
from noeta_sandbox.integrations.noeta.adapters import NativeBrowser, NativeExecEnv
from noeta_sandbox.integrations.noeta.branching import branch
from noeta_sandbox.integrations.noeta.browser_tools import choose
from noeta_sandbox.integrations.noeta.cleanup import Cleanup
from noeta_sandbox.integrations.noeta.cut_calls import CutCalls
from noeta_sandbox.integrations.noeta.fencing import fence
from noeta_sandbox.integrations.noeta.replacing import Replacer
from noeta_sandbox.integrations.noeta.rewinding import Rewinder, Rewound
from noeta_sandbox.integrations.noeta.syncing import Syncer
from noeta_sandbox.integrations.noeta.turn_checkpoints import TurnCheckpoints, TurnEnds, TurnStarts
from noeta_sandbox.integrations.noeta.turns import Hook, Turns
from noeta_sandbox.integrations.noeta.vision import Vision, with_vision
from noeta_sandbox_tools import wire

_SKILL_FOLDER_LISTS = ("builtin_skills_dirs", "extra_skill_dirs")
_SKILL_FOLDERS = ("global_agents_skills_dir", "global_skills_dir", "skills_dir")

if TYPE_CHECKING:

    class _RewindingClient(Client):
        def __enter__(self) -> Self: ...
        def rewind(self, task_id: str, *, message_seq: int) -> Rewound: ...


@overload
def sandboxed_client(
    options: Options,
    *,
    sandbox: Provider,
    workspace_dir: str | os.PathLike[str] | None = None,
    host_config: HostConfig | None = None,
    plugins: PluginSet | None = None,
    on_gone: Literal["raise", "replace"] = "raise",
    checkpoint_turns: Literal[True],
    checkpoint_calls: bool = False,
    browser_tools: bool | Sequence[str] = False,
    vision: bool = False,
    **client_arguments: Any,
) -> "_RewindingClient": ...
@overload
def sandboxed_client(
    options: Options,
    *,
    sandbox: Provider,
    workspace_dir: str | os.PathLike[str] | None = None,
    host_config: HostConfig | None = None,
    plugins: PluginSet | None = None,
    on_gone: Literal["raise", "replace"] = "raise",
    checkpoint_turns: bool = False,
    checkpoint_calls: bool = False,
    browser_tools: bool | Sequence[str] = False,
    vision: bool = False,
    **client_arguments: Any,
) -> Client: ...
@checked
def sandboxed_client(
    options: Options,
    *,
    sandbox: Provider,
    workspace_dir: str | os.PathLike[str] | None = None,
    host_config: HostConfig | None = None,
    plugins: PluginSet | None = None,
    on_gone: Literal["raise", "replace"] = "raise",
    checkpoint_turns: bool = False,
    checkpoint_calls: bool = False,
    browser_tools: bool | Sequence[str] = False,
    vision: bool = False,
    **client_arguments: Any,
) -> Client:
    """Takes the arguments of `Client`, and the provider as `sandbox`. See `docs/client.md`.

    With `on_gone="replace"`, a conversation whose sandbox is gone goes on in a new one. With
    `checkpoint_turns`, `rewind` and `fork` take the files along: see `docs/undo.md`.
    With `checkpoint_calls`, a Bash call that a crash cut short is undone: see `docs/crashes.md`.
    `browser_tools` gives the model more browser tools, and `vision` shows it its screenshots.
    """
    if on_gone not in ("raise", "replace"):
        raise ConfigError(f'`on_gone` must be "raise" or "replace", not {on_gone!r}.')
    config = host_config or HostConfig()
    _check(sandbox, config)
    options = browser_pack.declare(options, choose(browser_tools))
    sight = Vision(client_arguments.get("provider") or options.provider) if vision else None
    if sight:
        config, client_arguments["provider"] = with_vision(config), sight.provider
    workspace = workspace_dir if workspace_dir is not None else options.cwd
    spec = config.sandbox_spec or SandboxSpec(image="")
    mounts = [*_skill_mounts(config, plugins), *spec.mounts]
    if workspace is not None:
        # A folder given to `start` comes later still, and so wins.
        mounts.append(MountSpec(os.path.abspath(os.path.expanduser(workspace)), wire.WORKSPACE))
    config = dataclasses.replace(
        config,
        sandbox_provider=sandbox,
        sandbox_spec=dataclasses.replace(spec, mounts=tuple(mounts)),
        sandbox_backend_factory=NativeExecEnv,
        sandbox_browser_factory=NativeBrowser,
    )
    client = _SandboxedClient(
        sandbox,
        _activating(options),
        on_gone,
        checkpoint_turns,
        checkpoint_calls,
        workspace_dir=workspace_dir,
        host_config=config,
        plugins=_with_ours(plugins),
        **client_arguments,
    )
    if sight:
        sight.client = client
    return client


class _SandboxedClient(Client):
    def __init__(
        self,
        sandbox: Provider,
        options: Options,
        on_gone: str,
        checkpoint_turns: bool,
        checkpoint_calls: bool,
        **arguments: Any,
    ) -> None:
        super().__init__(options, **arguments)
        try:
            keep_in_sandbox(self)
            mounts = arguments["host_config"].sandbox_spec.mounts
            self.__replacer = Replacer(self, sandbox, mounts) if on_gone == "replace" else None
            syncer = Syncer(self, sandbox) if sandbox._sync else None
            # In this order, so that the push goes to a sandbox that exists.
            hooks: list[Hook | None] = [self.__replacer, syncer]
            self.__rewinder = self.__branch = None
            if checkpoint_turns:
                saved = TurnCheckpoints(self, sandbox)
                self.__rewinder = Rewinder(self, sandbox, saved, self.__replacer, syncer)
                self.__branch = functools.partial(branch, self, sandbox, saved)
                ends, starts = TurnEnds(self, sandbox, saved), TurnStarts(sandbox, saved)
                hooks = [self.__replacer, ends, syncer, self.__rewinder, starts]
            self.__turns = Turns(self, filter(None, hooks)) if any(hooks) else None
            fence(self, sandbox)
            if checkpoint_calls:
                CutCalls(self, sandbox, mounts)
        except ConfigError:
            super().shutdown()
            raise
        self.__cleanup = Cleanup(self, sandbox)

    def rewind(self, task_id: str, *, message_seq: int) -> DriveOutcome:
        if self.__rewinder and bindings_of(self, task_id):
            return self.__rewinder.rewind(task_id, message_seq)
        return super().rewind(task_id, message_seq=message_seq)

    def fork(self, task_id: str, *, message_seq: int) -> DriveOutcome:
        if self.__branch and bindings_of(self, task_id):
            return self.__branch(task_id, message_seq)
        if self.__replacer:
            self.__replacer.before_fork(task_id)
        return super().fork(task_id, message_seq=message_seq)

    def delete_task(self, task_id: str) -> DeleteTaskResult:
        return self.__cleanup.delete_task(task_id)

    def shutdown(self) -> None:
        if self.__turns:
            self.__turns.close()
        self.__cleanup.close()  # while the store is still open
        super().shutdown()


def _check(sandbox: Provider, config: HostConfig) -> None:
    if not isinstance(sandbox, Provider):
        raise ConfigError(
            f"`sandbox` must be a provider such as DockerProvider(), not {sandbox!r}."
        )
    if config.sandbox_provider not in (None, sandbox):
        raise ConfigError("host_config names another sandbox_provider. Give only `sandbox`.")
    for name in ("exec_env", "sandbox_backend_factory", "sandbox_browser_factory"):
        if getattr(config, name) not in (None, NativeExecEnv, NativeBrowser):
            raise ConfigError(
                f"sandboxed_client cannot use your HostConfig.{name}. Leave it out, or wire the "
                "pieces into a plain Client as docs/client.md shows."
            )
    if config.write_mode == "dry_run":
        warnings.warn(
            "HostConfig.write_mode is 'dry_run', so Write and Edit will report success and change "
            "nothing. Set write_mode='apply'.",
            stacklevel=4,
        )


def _skill_mounts(config: HostConfig, plugins: PluginSet | None) -> list[MountSpec]:
    """The SDK looks for skills through the sandbox, by their paths on the host."""
    skills = config.plugin_config.get("skills", {})
    folders = [
        *(plugins.host_skills_dirs() if plugins is not None else ()),
        *(folder for name in _SKILL_FOLDER_LISTS for folder in skills.get(name) or ()),
        *filter(None, map(skills.get, _SKILL_FOLDERS)),
    ]
    return [
        MountSpec(str(folder), str(folder), mode="ro")
        for folder in map(Path, folders)
        if folder.is_absolute() and folder.is_dir() and not folder.is_relative_to(wire.WORKSPACE)
    ]


def _activating(options: Options) -> Options:
    """A subagent has only the plugins that its own definition names."""

    def add(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*names, plugin.NAME)))

    agents = {
        name: dataclasses.replace(agent, plugins=add(agent.plugins))
        for name, agent in options.agents.items()
    }
    return dataclasses.replace(options, plugins=add(options.plugins), agents=agents)


def _with_ours(plugins: PluginSet | None) -> PluginSet:
    ours = load_plugins(builtins=False, modules=[plugin.__name__])
    if plugins is None:
        return ours
    if plugin.NAME in plugins:
        return plugins
    return PluginSet((*plugins, *ours), plugins.registry, plugins.disabled_builtins)
