import asyncio
import logging

import httpx
import pytest

from tests.support.stock import allocate

ROUTES = ["/v1/shell/exec", "/v1/shell/kill", "/v1/file/read", "/v1/file/write", "/mcp"]


@pytest.mark.sites("process", "remote")
def test_only_its_own_key_opens_a_sandbox(provider, box):
    other = allocate(provider)
    for route in [*ROUTES, "/v1/shell/sessions/create"]:
        for key in ("", "wrong", other.key):
            assert box.post(route, {"command": "touch entered"}, key=key).status_code == 401
    assert box.run("test -e entered").returncode == 1


@pytest.mark.sites("process")
def test_inside_the_sandbox_only_the_health_check_is_open(box):
    status = "curl -s -o /dev/null -w '%{http_code}' http://127.0.0.1:24816"
    assert box.out(f"{status}/health") == "200"
    assert box.out(f"{status}/v1/sandbox") == "401"
    for route in [*ROUTES, "/v2/drain"]:
        assert box.out(f"{status}{route} -d '{{}}'") == "401"


def test_the_key_shows_nowhere(provider, caplog):
    with caplog.at_level(logging.DEBUG):
        box = allocate(provider)
        inside = box.run("env; cat /proc/[0-9]*/{environ,cmdline}; cat /var/lib/noeta-sandbox/*")
    for text in (str(inside), box.ref, repr(box.handle), repr(provider.list()), caplog.text):
        assert box.key not in text
    assert "NOETA" not in box.out("env")


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"command": 5}', b"[" * 100_000])
@pytest.mark.sites("process", "remote")
def test_a_malformed_request_is_refused(box, body):
    reply = httpx.post(
        f"{box.handle.base_url}/v1/shell/exec",
        content=body,
        headers=box.handle.auth.connect_headers(),
    )
    assert (reply.status_code, reply.json()["success"]) == (400, False)


@pytest.mark.sites("docker", "remote")
def test_the_official_mcp_client_lists_and_calls_the_tools(box):
    # Here, since loading them takes seconds of `make unit`.
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    box.out("echo '<title>Hello</title><p>Some text <button>Go</button>' >page.html")

    async def converse():
        async with (
            httpx2.AsyncClient(headers=box.handle.auth.connect_headers(), timeout=60) as http,
            Client(streamable_http_client(f"{box.handle.base_url}/mcp", http_client=http)) as mcp,
        ):
            tools = {tool.name for tool in (await mcp.list_tools()).tools}
            assert box.out("pgrep -c chrom || true") == "0"
            await mcp.call_tool("browser_navigate", {"url": "file:///workspace/page.html"})
            return tools, await mcp.call_tool("browser_get_markdown", {})

    tools, page = asyncio.run(converse())
    released = "navigate click form_input_fill press_key get_markdown get_clickable_elements"
    assert tools > {f"browser_{name}" for name in (*released.split(), "screenshot", "console")}
    assert len(tools) == 17
    assert "Some text" in page.content[0].text
