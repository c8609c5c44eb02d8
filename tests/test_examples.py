import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

REAL_MODEL = Path(__file__).parents[1] / "examples/real_model.py"
CALLS = [
    ("Write", {"file_path": "/workspace/index.html", "content": "<h1>Guest book</h1>"}),
    ("Bash", {"command": "nohup python3 -m http.server 8000 >/dev/null 2>&1 &"}),
    ("Bash", {"command": "curl -fs --retry 30 --retry-delay 1 --retry-connrefused 127.0.0.1:8000"}),
    ("browser_navigate", {"url": "http://127.0.0.1:8000/"}),
    ("browser_screenshot", {}),
]


def anthropic_reply(call_id, tool, arguments):
    if tool:
        block = {"type": "tool_use", "id": call_id, "name": tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "All done."}
    events = {
        "message_start": {"message": {"type": "message", "role": "assistant", "content": []}},
        "content_block_start": {"index": 0, "content_block": block},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": "tool_use" if tool else "end_turn"}},
        "message_stop": {},
    }
    return "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events.items())


def openai_reply(call_id, tool, arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    calls = [{"id": call_id, "type": "function", "function": function}]
    message = {"role": "assistant"} | ({"tool_calls": calls} if tool else {"content": "All done."})
    choice = {"message": message, "finish_reason": "tool_calls" if tool else "stop"}
    return json.dumps({"choices": [choice]})


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        reply = {"/v1/messages": anthropic_reply, "/chat/completions": openai_reply}[self.path]
        self.server.keys.add(self.headers["x-api-key"] or self.headers["Authorization"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(reply(f"call{turn}", *[*CALLS, (None, None)][turn]).encode())


@pytest.fixture
def model_server():
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        server.keys = set()
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def run_example(folder, **env):
    no_keys = {"ANTHROPIC_API_KEY": "", "OPENAI_API_KEY": ""}
    local = {"NOETA_SANDBOX_STATE_DIR": str(folder / "state"), "no_proxy": "127.0.0.1"}
    return subprocess.run(
        [sys.executable, REAL_MODEL],
        cwd=folder,
        env=os.environ | no_keys | local | env,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("vendor", "header"), [("ANTHROPIC", "test-key"), ("OPENAI", "Bearer test-key")]
)
def test_the_key_that_is_set_chooses_the_model(
    docker_engine, model_server, tmp_path, vendor, header
):
    url = f"http://127.0.0.1:{model_server.server_port}"
    done = run_example(tmp_path, **{f"{vendor}_API_KEY": "test-key", f"{vendor}_BASE_URL": url})

    assert done.returncode == 0, done.stdout + done.stderr
    assert model_server.keys == {header}
    assert done.stdout.count(": ok\n") == len(CALLS), done.stdout
    assert "All done." in done.stdout
    assert (tmp_path / "noeta-sandbox-demo/index.html").read_text() == "<h1>Guest book</h1>"
    assert (tmp_path / "noeta-sandbox-demo/screenshot.png").read_bytes().startswith(b"\x89PNG")


def test_without_a_key_the_example_points_to_the_demo(tmp_path):
    done = run_example(tmp_path)
    assert done.returncode == 1
    assert "noeta-sandbox demo" in done.stderr
