"""A server on loopback that answers as Anthropic and OpenAI do, with a list of tool calls."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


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
        self.wfile.write(reply(f"call{turn}", *self.server.steps[turn]).encode())


@contextlib.contextmanager
def serving(calls):
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        server.keys, server.steps = set(), [*calls, (None, None)]
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()
