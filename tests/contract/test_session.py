"""The SDK's own `Client`, with nothing set but `sandbox_provider`."""

import http.server
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.processes import hear, in_process, result_of, say
from tests.support.providers import Site, eventually
from tests.support.sessions import Model, bash, check_eleven_tools, eleven_tools, stock_client
from tests.support.stock import Stock


def first_host(site, folder):
    model = eleven_tools()
    client = stock_client(Site(*site).provider(), model, Path(folder))
    task_id = client.start(goal="Build a form.").task_id
    check_eleven_tools(client, task_id, model)
    say(task_id)
    sys.stdin.read()


@pytest.mark.container
def test_all_eleven_tools_work_and_the_session_resumes_after_kill_9(site, provider, tmp_path):
    with in_process(first_host, site, tmp_path) as host:
        task_id = hear(host)
    assert host.returncode == -9

    model = Model(bash("curl -s localhost:8080 | grep -o Edited"), ("browser_extract", {}))
    with stock_client(provider, model, tmp_path) as client:
        client.send_goal(task_id, goal="Go on.")
    assert model.texts[0] == "Edited"
    assert "Hello, Ada" in model.texts[1]


@pytest.mark.sites("process", "remote")
def test_an_interrupt_ends_the_running_command(provider, tmp_path):
    model = Model(bash("(setsid sleep 7100 &); true; sleep 7100"))
    with stock_client(provider, model, tmp_path) as client, ThreadPoolExecutor() as pool:
        turn = client.seed_start(goal="Wait.")
        box = Stock(provider.attach(provider.list()[-1].sandbox_id))
        driving = pool.submit(client.drive_seeded, turn)
        eventually(lambda: box.count("sleep 7100") == 2)
        client.interrupt(turn.task_id)
        driving.result()
        eventually(lambda: box.count("sleep 7100") == 0)


def proxied_host(site, folder):
    model = Model(bash("echo through"), ("browser_navigate", {"url": "about:blank"}))
    with (
        Site(*site).provider() as provider,
        stock_client(provider, model, Path(folder)) as client,
    ):
        client.start(goal="Say something.")
    say([model.texts[0], model.results[1].success, os.environ["no_proxy"]])


@pytest.mark.container
def test_nothing_goes_to_the_hosts_proxy(site, make_provider, tmp_path):
    seen = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def handle(self):
            seen.append(self.rfile.readline())

    with http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_port}"
        env = {name: value for name, value in os.environ.items() if name != "no_proxy"}
        env |= {"HTTP_PROXY": url, "http_proxy": url, "NO_PROXY": "corp.example"}
        result = result_of(proxied_host, site, tmp_path, env=env)
        proxy.shutdown()
    assert result == ["through", True, "corp.example"]
    assert seen == []
