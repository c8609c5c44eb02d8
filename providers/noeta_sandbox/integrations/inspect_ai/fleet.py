"""The sandboxes that this process has made for Inspect, and how they end."""

import asyncio
import functools
import logging
import sys
from collections.abc import Iterable
from secrets import token_hex
from typing import NamedTuple

from inspect_ai.util import SandboxEnvironment
from noeta.sdk import SandboxSpec
from pydantic import BaseModel

from noeta_sandbox.api.provider import Provider
from noeta_sandbox.api.sandbox import AsyncSandbox
from noeta_sandbox.basics import bridge
from noeta_sandbox.basics.text import printable, well_formed
from noeta_sandbox.basics.waiting import Workers, aside
from noeta_sandbox.errors import ConfigError, SandboxError
from noeta_sandbox.integrations.inspect_ai import runs
from noeta_sandbox.integrations.inspect_ai.config import NoetaConfig, load, open_provider
from noeta_sandbox.integrations.inspect_ai.environment import NoetaEnvironment

_log = logging.getLogger("noeta_sandbox")

_MARK = {"made-by": "inspect"}
_LONGEST_LABEL = 200
_RESOURCES = {"memory", "cpus", "pids", "sudo"}
# Apart from all other work, since a start may wait minutes for an image.
_starters = Workers(16)


class _Member(NamedTuple):
    environment: NoetaEnvironment
    provider: Provider
    config: NoetaConfig
    purpose: str


class Fleet:
    """Inspect begins each config by itself, but ends them all together, after the last sample."""

    def __init__(self) -> None:
        self._begun = 0
        self._run: runs.Run | None = None
        self._configs: dict[BaseModel | str | None, NoetaConfig] = {}
        #: Shared, since each sample may have a config of its own.
        self._providers: dict[tuple[object, ...], Provider] = {}
        self._members: dict[str, _Member] = {}

    async def begin(self, given: BaseModel | str | None) -> None:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise ConfigError(
                "The noeta sandbox needs asyncio. Unset INSPECT_ASYNC_BACKEND."
            ) from None
        self._provider(config := self._config(given))
        self._configs[given] = config  # only now: Inspect ends nothing that failed to begin
        self._begun += 1

    async def start(
        self, given: BaseModel | str | None, task: str, sample: str
    ) -> NoetaEnvironment:
        config = self._config(given)
        provider, made = self._provider(config), list[NoetaEnvironment]()
        self._run = run = self._run or runs.Run()
        task, sample = (well_formed(text)[:_LONGEST_LABEL] for text in (task, sample))
        resources = config.model_dump(include=_RESOURCES, exclude_none=True)

        def allocate() -> None:
            handle = provider.allocate(
                f"inspect-{token_hex(6)}",
                SandboxSpec(config.image, (), resources, config.env),
                labels=_MARK | {"run": run.id, "task": task, "sample": sample},
                egress=config.egress,
            )
            shell = provider._command.bare("shell", handle.sandbox_id)
            made.append(environment := NoetaEnvironment(AsyncSandbox(handle), shell))
            purpose = f"{task}, sample {sample}"
            self._members[handle.sandbox_id] = _Member(environment, provider, config, purpose)

        try:
            await bridge.call(lambda: aside(allocate, workers=_starters))
        except asyncio.CancelledError:  # it has waited for the start, which Inspect never saw
            await self.destroy(made)
            raise
        return made[0]

    async def destroy(self, environments: Iterable[SandboxEnvironment]) -> None:
        for environment in environments:
            box = environment.as_type(NoetaEnvironment).box
            try:
                await box.close()
            finally:
                work = functools.partial(self._destroy, box.id)
                await bridge.call(functools.partial(aside, work, needed=True))

    async def end(self, *, cleanup: bool) -> None:
        self._begun = max(0, self._begun - 1)
        if self._begun:
            return
        if cleanup:
            await self.destroy([member.environment for member in self._members.values()])
        members, self._members = self._members, {}
        providers, self._providers, self._configs = self._providers, {}, {}
        run, self._run = self._run, None
        if run:
            run.end(leaves_sandboxes=bool(members))
        for sandbox_id, member in members.items():
            # On stderr, since Inspect's stdout may be JSON.
            print(_kept(sandbox_id, member), file=sys.stderr)
            await member.environment.box.close()
        for provider in providers.values():
            provider.close()

    def clear(self, sandbox_id: str | None) -> None:
        """`inspect sandbox cleanup`, which knows no task and so no config.

        Without an id, it takes only the sandboxes of this user's evals that are over.
        """
        config = load(None)
        # Or the reaper would begin on other sandboxes, and the pool would start new ones.
        still = {} if config.provider == "remote" else {"reap_interval": 0, "pool_size": 0}
        with open_provider(config, **still) as provider:
            found = {
                info.sandbox_id: info.labels.get("run", "") for info in provider.list(labels=_MARK)
            }
            if sandbox_id is not None and sandbox_id not in found:
                raise ConfigError(
                    f"The {config.provider} provider has no sandbox {sandbox_id!r} that Inspect "
                    f"made. To list its sandboxes, run {provider._command('ls')}."
                )
            are_over = runs.are_over()
            for one in found if sandbox_id is None else [sandbox_id]:
                if sandbox_id is not None or are_over.get(found[one]):
                    provider.destroy(one)
                    print(f"Destroyed {one}.")
                else:
                    why = "still runs" if found[one] in are_over else "was begun elsewhere"
                    print(f"Left {one}, whose eval {why}. To remove it anyway, give its id.")
        if not found:
            print(f"The {config.provider} provider has no sandbox that Inspect made.")

    def _config(self, given: BaseModel | str | None) -> NoetaConfig:
        """A file is read once for a run. What is not ours may have no hash."""
        is_known = isinstance(given, NoetaConfig | str | None) and given in self._configs
        return self._configs[given] if is_known else load(given)

    def _provider(self, config: NoetaConfig) -> Provider:
        if (key := (config.provider, config.user)) not in self._providers:
            self._providers[key] = open_provider(config)
        return self._providers[key]

    def _destroy(self, sandbox_id: str) -> None:
        """A failure must not cost the sample its score. The run's end tries again."""
        if member := self._members.get(sandbox_id):
            try:
                member.provider.destroy(sandbox_id)
            except SandboxError as error:
                _log.warning("Sandbox %s could not be destroyed. %s", sandbox_id, error)
            else:
                self._members.pop(sandbox_id, None)


def _kept(sandbox_id: str, member: _Member) -> str:
    words = "sandbox", "cleanup", "noeta", sandbox_id
    return printable(
        f"Sandbox {sandbox_id} is kept ({member.purpose}).\n"
        f"  To look:   {member.environment._shell_command}\n"
        f"  To remove: {member.provider._command.bare(*words, program='inspect')}"
    )


FLEET = Fleet()
