"""The further tools and vision, from a model and from an MCP client, in a real browser."""

import asyncio
import base64
import json
import os
import struct
import sys

import httpx
import pytest
from noeta.sdk import HostConfig
from noeta.sdk.providers import AnthropicProvider

from noeta_sandbox import DockerProvider, sandboxed_client
from tests.support.providers import cleaned_up
from tests.support.sessions import END, SERVE, Model, bash, index_of, options, sandbox_of

PAGE = """<title>App</title><body style="margin: 0">
<canvas style="display: block" onclick="log('canvas ' + event.offsetX)"></canvas>
<button ondblclick="log('twice')" oncontextmenu="log('menu'); return false">Open</button>
<button draggable="true">Card</button>
<button ondragover="return false" ondrop="log('dropped')">Column</button>
<script>
const seen = [], log = what => seen.push(what)
onkeydown = event => log(event.key)
console.error("no such store")
</script>"""
OPEN = ("browser_navigate", {"url": "http://127.0.0.1:8080/"})


def evaluate(script):
    return "browser_evaluate", {"script": script}


@pytest.fixture(scope="module")
def chat(docker_engine, tmp_path_factory):
    """A task that serves PAGE, and a function that opens a client on it."""
    store = str(tmp_path_factory.mktemp("store") / "noeta.db")
    state_dir = tmp_path_factory.mktemp("state")
    with cleaned_up(DockerProvider, state_dir=state_dir) as make_provider:
        provider = make_provider()

        def client_of(model):
            config = HostConfig(write_mode="apply", storage_path=store)
            return sandboxed_client(
                options(),
                sandbox=provider,
                provider=model,
                host_config=config,
                browser_tools=True,
                vision=True,
            )

        model = Model(("Write", {"file_path": "index.html", "content": PAGE}), bash(SERVE), END)
        with client_of(model) as client:
            task = client.start(goal="Serve it.").task_id
            yield client, model, task, client_of, (state_dir, sandbox_of(provider, task))


def turn(chat, *steps):
    client, model, task, *_ = chat
    model.steps, model.results = list(steps), []
    client.send_goal(task, goal="Go on.")
    assert len(model.results) == len(steps)
    assert not [result.error for result in model.results if not result.success]
    return model.texts


def test_a_model_works_a_page(chat):
    def on(tool, **arguments):
        return lambda seen: (tool, {"index": index_of("Open", seen[0]), **arguments})

    def drag(seen):
        source, target = index_of("Card", seen[0]), index_of("Column", seen[0])
        return "browser_drag", {"source": source, "target": target}

    *_, located, seen, console, odd = turn(
        chat,
        OPEN,
        on("browser_click", count=2),
        on("browser_click", button="right"),
        ("browser_click_at", {"x": 40, "y": 30}),
        drag,
        ("browser_press", {"key": "Escape"}),
        ("browser_drag_at", {"x": 400, "y": 300, "to_x": 420, "to_y": 320}),
        evaluate("void setTimeout(() => document.body.append('Ready'), 200)"),
        ("browser_wait_for", {"text": "Ready"}),
        ("browser_locate", {"text": "Column"}),
        evaluate("seen"),
        ("browser_console", {}),
        evaluate("'é' + '😀'[0]"),
    )
    assert json.loads(seen) == ["twice", "menu", "canvas 40", "dropped", "Escape"]
    assert "Column" in located
    assert "no such store" in console
    assert odd == '"é?"'


def test_a_login_is_kept_out_of_the_conversation(chat):
    *_, mode, count = turn(
        chat,
        OPEN,
        evaluate("void (document.cookie = 'login=' + 'sec' + 'ret')"),
        ("browser_save_state", {}),
        ("browser_save_state", {}),
        evaluate("void (document.cookie = 'login=; max-age=0')"),
        ("browser_load_state", {}),
        OPEN,
        bash("stat -c %a /tmp/browser-state.json"),
        evaluate("document.cookie.length"),
    )
    assert (mode.strip(), int(count)) == ("600", len("login=secret"))
    assert "secret" not in repr(chat[1].last_request.messages)


def test_a_screenshot_reaches_a_provider_that_has_no_image_resolver(chat):
    _, _, task, client_of, _ = chat
    turn(chat, OPEN, ("browser_resize", {"width": 400, "height": 700}), ("browser_screenshot", {}))
    sent = []

    def answer(request):
        sent.append(json.loads(request.content))
        text = [{"type": "text", "text": "I see."}]
        usage = {"input_tokens": 1, "output_tokens": 1}
        reply = {"type": "message", "role": "assistant", "stop_reason": "end_turn"}
        return httpx.Response(200, json=reply | {"content": text, "usage": usage})

    anthropic = AnthropicProvider("unused", base_url="http://127.0.0.1")
    anthropic._client.close()
    anthropic._client = httpx.Client(
        base_url="http://127.0.0.1", transport=httpx.MockTransport(answer)
    )
    with client_of(anthropic) as client:
        assert client.send_goal(task, goal="What do you see?").status == "suspended"
    results = [b for m in sent[0]["messages"] for b in m["content"] if b["type"] == "tool_result"]
    picture = base64.b64decode(results[-1]["content"][1]["source"]["data"])
    assert struct.unpack(">II", picture[16:24]) == (400, 700)
    assert anthropic._image_resolver is None


def test_an_mcp_client_gets_the_tools_that_the_flag_names(chat):
    from mcp import Client, StdioServerParameters

    state_dir, sandbox_id = chat[-1]
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "noeta_sandbox", "mcp", sandbox_id, "--browser-tools", "click,evaluate"],
        env=os.environ | {"NOETA_SANDBOX_STATE_DIR": str(state_dir)},
    )

    async def work():
        async with Client(server) as client:

            async def call(name, arguments):
                return (await client.call_tool(name, arguments)).content[0].text

            index = index_of("Open", await call(*OPEN))
            await call("browser_click", {"index": index, "button": "right"})
            names = [tool.name for tool in (await client.list_tools()).tools]
            return names, await call(*evaluate("seen")), await call(*evaluate("absent()"))

    names, seen, failed = asyncio.run(work())
    assert "browser_press" not in names
    assert seen == '["menu"]'
    assert "absent is not defined" in failed
