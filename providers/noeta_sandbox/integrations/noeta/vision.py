"""`vision=True`: the SDK's screenshot tool, with its picture shown to the model."""

import dataclasses
from typing import Any

from noeta.sdk import Client, ContentRef, HostConfig, Tool, ToolContext, ToolResult, providers

from noeta_sandbox.api import sdk
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.integrations.noeta import PLUGIN_NAME

_TOOL = "browser_screenshot"


class Vision:
    """`provider` is the model provider, able to fetch pictures from the store of `client`."""

    client: Client

    def __init__(self, provider: object) -> None:
        if isinstance(provider, providers.OpenAICompatProvider):
            raise ConfigError(
                "OpenAICompatProvider sends a tool's result as text only, so the model would see "
                "no screenshot. Use OpenAIResponsesProvider or AnthropicProvider, or leave out "
                "`vision`."
            )
        self.provider = sdk.with_image_resolver(provider, self._picture)

    def _picture(self, ref: ContentRef) -> bytes:
        if (picture := self.client.get_content(ref.hash)) is None:
            raise LookupError(f"The client's store has no picture {ref.hash}.")
        return picture


def with_vision(config: HostConfig) -> HostConfig:
    settings = {**config.plugin_config, PLUGIN_NAME: {"vision": True}}
    return dataclasses.replace(config, plugin_config=settings)


def build_pack(context: sdk.SessionBuildContext) -> sdk.PackContribution:
    is_on = context.config(PLUGIN_NAME).get("vision")
    tools = sdk.build_browser_session_pack(context).tools if is_on else {}
    return sdk.PackContribution(tools={_TOOL: _Screenshot(tools[_TOOL])} if tools else {})


class _Screenshot:
    description = (
        "Takes a picture of the page in the sandbox browser, and shows it to you. Use it to judge "
        "layout, colours, charts and canvases. To read text or find an element's index, use "
        "`browser_extract`."
    )

    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self.name, self.risk_level = tool.name, tool.risk_level
        self.input_schema = tool.input_schema

    def invoke(self, arguments: dict[str, Any], ctx: ToolContext) -> ToolResult:
        result = self._tool.invoke(arguments, ctx)
        if not result.success:
            return result
        return dataclasses.replace(result, output=result.summary, images=result.artifacts)
