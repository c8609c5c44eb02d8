"""Runs in the sandbox: serves the pages, and times raw Playwright and `@playwright/mcp` on them."""

import itertools
import json
import re
import shutil
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

sys.path.append("/opt/noeta-sandbox/lib")
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium-headless-shell")
# The image has an older one than the peer accepts.
NODE = "/opt/noeta-sandbox/lib/playwright/driver/node"


class Mcp:
    def __init__(self):
        flags = ["--headless", "--no-sandbox", "--isolated", "--executable-path", CHROMIUM]
        self._process = subprocess.Popen(
            [NODE, "/peer/node_modules/@playwright/mcp/cli.js", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/tmp",
        )
        self._ids = itertools.count()
        client = {"name": "bench", "version": "0"}
        self._ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)

    def measure(self, url):
        self._tool("browser_navigate", url="about:blank")
        start = time.perf_counter()
        reply = self._tool("browser_navigate", url=url)
        navigate = time.perf_counter() - start
        ref = re.search(r'box "Quick search".*\[ref=(\w+)', with_snapshot(reply))[1]
        start = time.perf_counter()
        self._tool("browser_click", element="Quick search", target=ref)
        click = time.perf_counter() - start
        self._tool("browser_navigate", url="about:blank")
        return {"mcp navigate": navigate, "mcp click": click}

    def task(self, url, link, fact):
        """The characters that a model reads to follow the link to `link` and find `fact`."""
        first = with_snapshot(self._tool("browser_navigate", url=url))
        ref = re.search(rf"link .*\[ref=(\w+).*\n *- /url: {link}\n", first)[1]
        second = with_snapshot(self._tool("browser_click", element=link, target=ref))
        assert fact in second
        return len(first) + len(second)

    def _tool(self, name, **arguments):
        result = self._ask("tools/call", name=name, arguments=arguments)
        assert not result.get("isError"), result
        return result["content"][0]["text"]

    def _ask(self, method, **params):
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()
        while "result" not in (reply := json.loads(self._process.stdout.readline())):
            assert "error" not in reply, reply
        return reply["result"]


def with_snapshot(reply):
    """A reply only links to its snapshot, which the model has to read too."""
    with open("/tmp/" + re.search(r"\[Snapshot\]\((.*)\)", reply)[1], encoding="utf-8") as file:
        return reply + file.read()


def raw_goto(url):
    start = time.perf_counter()
    page.goto(url)
    seconds = time.perf_counter() - start
    page.goto("about:blank")
    return {"goto": seconds}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, _, query = self.path[1:].partition("?")
        measure = {"raw": raw_goto, "mcp": mcp.measure, "task": mcp.task}[name]
        body = json.dumps(measure(**dict(parse_qsl(query))))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())


if __name__ == "__main__":
    subprocess.Popen([sys.executable, "-m", "http.server", "8000", "-d", "/pages"])
    mcp = Mcp()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        HTTPServer(("127.0.0.1", 8001), Handler).serve_forever()
