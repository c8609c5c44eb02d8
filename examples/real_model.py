"""The demo's first turn with a real model, chosen by the API key that is set.

    ANTHROPIC_API_KEY=... python examples/real_model.py
    OPENAI_API_KEY=... python examples/real_model.py

MODEL names another model. ANTHROPIC_BASE_URL or OPENAI_BASE_URL names another server.
The site and its screenshot land in ./noeta-sandbox-demo/, which the sandbox sees as /workspace.
"""

import os
import sys
from pathlib import Path

from noeta.sdk import (
    DEFAULT_PLUGINS,
    AssistantMessage,
    HostConfig,
    LLMProvider,
    Options,
    ToolResultView,
)
from noeta.sdk.providers import AnthropicProvider, OpenAICompatProvider

from noeta_sandbox import DockerProvider, sandboxed_client

GOAL = """\
Write a small guest book site with a form, and serve it on 127.0.0.1:8000 (start the server with
nohup and &). Sign it in the browser as Ada Lovelace, read the result and take a screenshot."""


def choose_model() -> tuple[LLMProvider, str]:
    if os.environ.get("ANTHROPIC_API_KEY"):
        url = os.environ.get("ANTHROPIC_BASE_URL", "https://api.anthropic.com")
        return AnthropicProvider(base_url=url), os.environ.get("MODEL", "claude-sonnet-5")
    if os.environ.get("OPENAI_API_KEY"):
        url = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1")
        return OpenAICompatProvider(url), os.environ.get("MODEL", "gpt-4o")
    sys.exit("Set ANTHROPIC_API_KEY or OPENAI_API_KEY. With no key, run `noeta-sandbox demo`.")


def main() -> None:
    llm, model = choose_model()
    workspace = Path("noeta-sandbox-demo").absolute()
    workspace.mkdir(exist_ok=True)
    options = Options(
        system_prompt="You build and test web sites.",
        permission_mode="bypassPermissions",
        plugins=(*DEFAULT_PLUGINS, "browser"),
        max_turns=40,
    )

    # retain=0 destroys the sandbox at shutdown. By default it is kept, for the session to resume.
    with DockerProvider(retain=0) as sandboxes:
        # The default write mode, dry_run, reports success and writes nothing.
        host = HostConfig(write_mode="apply")
        with sandboxed_client(
            options, sandbox=sandboxes, provider=llm, model=model, host_config=host
        ) as client:
            task_id = client.start(goal=GOAL, workspace_dir=str(workspace)).task_id
            for item in client.messages(task_id):
                if isinstance(item, ToolResultView):
                    print(f"{item.tool_name}: {'ok' if item.success else item.error}")
                elif isinstance(item, AssistantMessage):
                    print(item.text)
            events = client.events(task_id)
            screenshots = [
                client.get_content(artifact.hash)
                for event in events
                if event.type == "ToolResultRecorded"
                for artifact in event.payload.artifacts
                if artifact.media_type == "image/png"
            ]
            if not screenshots or screenshots[-1] is None:
                last = [e.payload for e in events if e.type in ("TaskSuspended", "TaskFailed")][-1]
                sys.exit(f"No screenshot was taken. The session stopped with: {last.reason}")

    # The agent can write here, so replace whatever has this name rather than follow a link.
    screenshot = workspace / "screenshot.png"
    screenshot.unlink(missing_ok=True)
    screenshot.write_bytes(screenshots[-1])
    print(f"Screenshot: {screenshot}")


if __name__ == "__main__":
    main()
