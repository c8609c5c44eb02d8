"""Real `Client`s, whose model plays a list of tool calls."""

import re
import uuid

from noeta.sdk import (
    DEFAULT_PLUGINS,
    Client,
    HostConfig,
    LLMResponse,
    Options,
    TextBlock,
    ToolResultBlock,
    ToolUseBlock,
)

END = None


class Model:
    """A step is `(tool, arguments)`, a function of the results so far that gives one, or END."""

    def __init__(self, *steps):
        self.steps = list(steps)
        self.results = []
        self._waiting = None

    def complete(self, request):
        for message in request.messages:
            for block in message.content:
                if isinstance(block, ToolResultBlock) and block.call_id == self._waiting:
                    self.results.append(block)
        step = self.steps.pop(0) if self.steps else END
        step = step(self.texts) if callable(step) else step
        self._waiting = uuid.uuid4().hex
        if step is END:
            return LLMResponse("end_turn", [TextBlock("done")])
        return LLMResponse("tool_use", [ToolUseBlock(self._waiting, *step)])

    @property
    def texts(self):
        return [_text(result) for result in self.results]


def _text(result):
    output = result.output["snapshot"] if isinstance(result.output, dict) else result.output
    return "\n".join(str(part) for part in (result.error, output) if part)


def bash(command, **rest):
    return "Bash", {"command": command, **rest}


def index_of(pattern, snapshot):
    match = re.search(rf"^\[(\d+)\].*{pattern}", snapshot, re.MULTILINE)
    assert match, snapshot
    return int(match[1])


def options(**rest):
    defaults = {"permission_mode": "bypassPermissions", "plugins": (*DEFAULT_PLUGINS, "browser")}
    return Options(system_prompt="You test things.", **defaults | rest)


def stock_client(provider, model, folder, **config):
    """`folder` holds the SDK's store, so that another client can resume from it."""
    return Client(
        options(),
        provider=model,
        workspace_dir=folder,
        host_config=HostConfig(
            sandbox_provider=provider,
            write_mode="apply",
            storage_path=str(folder / "noeta.db"),
            **config,
        ),
    )
