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

import noeta_sandbox

END = None


class Model:
    """A step is `(tool, arguments)`, a function of the results so far that gives one, or END."""

    def __init__(self, *steps):
        self.steps = list(steps)
        self.results = []
        self._waiting = None

    def complete(self, request):
        self.last_request = request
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


def native_client(provider, model, folder, agent=None, **config):
    return noeta_sandbox.sandboxed_client(
        agent or options(),
        sandbox=provider,
        provider=model,
        host_config=HostConfig(write_mode="apply", storage_path=str(folder / "noeta.db"), **config),
    )


def goals(client, task_id):
    """The seq of the first message of each turn."""
    found, opening = [], True
    for event in client.events(task_id):
        if event.type == "MessagesAppended" and opening:
            found.append(event.seq)
        if event.type in ("MessagesAppended", "TaskWoken"):
            opening = event.type == "TaskWoken"
    return found


def fork_last_turn(client, task_id):
    return client.fork(task_id, message_seq=goals(client, task_id)[-1]).task_id


def sandbox_of(provider, task_id):
    return next((info.sandbox_id for info in provider.list() if info.task_id == task_id), None)


FORM = """<title>Form</title><h1>PLACEHOLDER</h1><input aria-label="Name" id="who">
<button onclick="out.textContent = 'Hello, ' + who.value">Greet</button><p id="out"></p>"""
SERVE = (
    "nohup python3 -m http.server 8080 >/dev/null 2>&1 &"
    " until curl -so /dev/null localhost:8080; do sleep 0.1; done; uname -n"
)


def eleven_tools():
    return Model(
        ("Write", {"file_path": "/workspace/index.html", "content": FORM}),
        ("Read", {"file_path": "/workspace/index.html"}),
        ("Edit", {"file_path": "index.html", "old_string": "PLACEHOLDER", "new_string": "Edited"}),
        ("Glob", {"pattern": "**/*.html"}),
        ("Grep", {"pattern": "Edit+ed", "output_mode": "content"}),
        bash(SERVE),
        ("browser_navigate", {"url": "http://127.0.0.1:8080/"}),
        lambda seen: ("browser_type", {"index": index_of("<input", seen[6]), "text": "Ada"}),
        lambda seen: ("browser_click", {"index": index_of("<button", seen[6])}),
        ("browser_extract", {}),
        ("browser_screenshot", {}),
    )


def check_eleven_tools(client, task_id, model):
    assert [result.success for result in model.results] == [True] * 11, model.texts
    _, read, _, glob, grep, shell, _, typed, clicked, page, _ = model.texts
    assert "PLACEHOLDER" in read
    assert "index.html" in glob
    assert "<h1>Edited</h1>" in grep
    assert shell == "sandbox"
    assert "filled" in typed
    assert "clicked" in clicked
    assert "# Edited" in page
    assert "Hello, Ada" in page
    last = [e.payload for e in client.events(task_id) if e.type == "ToolResultRecorded"][-1]
    assert client.get_content(last.artifacts[0].hash).startswith(b"\x89PNG")
