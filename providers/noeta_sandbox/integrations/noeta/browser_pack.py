"""Giving Noeta's agents the further browser tools.

The SDK asks for approval only of a tool that an agent declares. So `declare` adds each to the
agents' lists as a bare reference of high risk, and `build_pack` supplies what an agent has
declared once it has a browser. An agent with no browser sees nothing.
"""

import dataclasses
import functools
import inspect
import types
import warnings
from collections.abc import Sequence
from typing import Any

from noeta.sdk import DecoratedTool, Options, ToolContext, ToolResult
from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from noeta_sandbox.api import sdk
from noeta_sandbox.errors import ConfigError, SandboxError
from noeta_sandbox.integrations.noeta.adapters import NativeBrowser, NativeExecEnv
from noeta_sandbox.integrations.noeta.browser_tools import NAMES, BrowserTools, description_of


def declare(options: Options, chosen: Sequence[str]) -> Options:
    """An agent with a list of tools gets those that it names, any other all that are allowed."""
    if not chosen:
        return options
    by_default = [name for name in chosen if name not in options.disallowed_tools]
    browsing: list[object] = []

    def declared(listed: Sequence[Any] | None, plugins: Sequence[str]) -> tuple[Any, ...]:
        entries = [*sorted(sdk.builtin_tool_classes()), *by_default] if listed is None else listed
        ours = [entry for entry in entries if entry in NAMES]
        if missing := [name for name in ours if name not in chosen]:
            raise ConfigError(f"An agent's tools name {missing[0]}. Add it to `browser_tools`.")
        if "browser" in plugins:
            browsing.extend(ours)
        return tuple(_reference(entry) if entry in ours else entry for entry in entries)

    agents = {
        name: dataclasses.replace(agent, tools=declared(agent.tools, agent.plugins))
        for name, agent in options.agents.items()
    }
    allowed = declared(options.allowed_tools, options.plugins)
    if by_default and not browsing:
        warnings.warn(
            'No agent gets any of `browser_tools`. An agent needs "browser" in its `plugins`, and '
            f"if it has a list of tools, their names in it, such as {by_default[0]!r}.",
            stacklevel=4,
        )
    return dataclasses.replace(options, allowed_tools=allowed, agents=agents)


def build_pack(context: sdk.SessionBuildContext) -> sdk.PackContribution:
    browser, env = context.backends.get("browser"), context.exec_env
    if not (isinstance(browser, NativeBrowser) and isinstance(env, NativeExecEnv)):
        return sdk.PackContribution()
    tools = BrowserTools(browser, env._files)
    return sdk.PackContribution(
        tools={name: _tool(name, tools) for name in NAMES if name in context.allowed_tools}
    )


def _reference(name: str) -> object:
    return types.SimpleNamespace(ref=sdk.ToolRef(name=name, version="1", risk_level="high"))


def _tool(name: str, tools: BrowserTools) -> DecoratedTool:
    def invoke(arguments: dict[str, Any], ctx: ToolContext) -> ToolResult:
        try:
            said = getattr(tools, name)(**dict(_arguments_of(name).model_validate(arguments)))
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.errors())
            return ToolResult(success=False, summary=f"{name}: {'; '.join(faults)}")
        except (OSError, SandboxError) as error:
            return ToolResult(success=False, summary=f"{name}: {error}")
        return ToolResult(success=True, output=said, summary=f"{name}: {len(said)} chars")

    return DecoratedTool(
        invoke,
        name=name,
        version="1",
        risk_level="high",
        input_schema=_schema_of(name),
        description=description_of(name),
    )


@functools.cache
def _arguments_of(name: str) -> type[BaseModel]:
    _, *parameters = inspect.signature(getattr(BrowserTools, name)).parameters.values()
    fields: dict[str, Any] = {
        each.name: (each.annotation, ... if each.default is each.empty else each.default)
        for each in parameters
    }
    return create_model(name, __config__=ConfigDict(extra="forbid", strict=True), **fields)


@functools.cache
def _schema_of(name: str) -> dict[str, Any]:
    schema = _arguments_of(name).model_json_schema()
    # They only repeat the names, in every request.
    for part in (schema, *schema["properties"].values()):
        del part["title"]
    return schema
