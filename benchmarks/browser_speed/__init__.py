"""Our browser tools, through the SDK's own adapter, beside two peers in the same container."""

import json
import re
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from noeta.sdk import MountSpec

from benchmarks.report import DOWNLOADS, Ratio, interleaved, table, timed
from noeta_sandbox import DockerProvider
from tests.support.providers import cleaned_up
from tests.support.stock import allocate

ROUNDS = 5
PAGES = ["library/json.html", "library/stdtypes.html", "genindex-all.html"]
PEER = "@playwright/mcp@0.0.86"
PYTHON_DOCS = Path("/usr/share/doc/python3.11/html")


def main():
    pages, peer = _install()
    mounts = [
        MountSpec(str(pages), "/pages", "ro"),
        MountSpec(str(peer), "/peer", "ro"),
        MountSpec(str(Path(__file__).with_name("peers.py")), "/peers.py", "ro"),
    ]
    rows = []
    with (
        tempfile.TemporaryDirectory() as state,
        cleaned_up(DockerProvider, state_dir=state, memory="8g", egress="none") as make,
    ):
        box = allocate(make(), mounts=mounts)
        box.out("python3 /peers.py >/tmp/peers.log 2>&1 &")
        for page in PAGES:
            url, name = f"http://127.0.0.1:8000/{page}", Path(page).stem
            peers = [partial(_peer, box, peer, url) for peer in ("raw", "mcp")]
            took = interleaved(ROUNDS, partial(_ours, box.browser, url), *peers)
            goal = None if page == PAGES[0] else 0.6
            rows += [
                Ratio(f"navigate, {name}", took["navigate"], "raw `goto`", took["goto"], 1.5),
                Ratio(f"navigate and extract, {name}", took["read"], "MCP navigate",
                      took["mcp navigate"], goal),
                Ratio(f"click, {name}", took["click"], "MCP click", took["mcp click"], 0.3),
            ]  # fmt: skip
    print(table(rows))


def _ours(browser, url):
    navigate = timed(browser.navigate, url)
    start = time.perf_counter()
    snapshot = browser.extract()
    read = navigate + time.perf_counter() - start
    click = timed(browser.click, int(re.search(r"\[(\d+)\] <input.*Quick search", snapshot)[1]))
    # Each contender starts from, and leaves, a blank page.
    browser.navigate("about:blank")
    return {"navigate": navigate, "read": read, "click": click}


def _peer(box, name, url):
    ask = f"curl -fs --retry 30 --retry-delay 1 --retry-connrefused 127.0.0.1:8001/{name}/{url}"
    done = box.run(f"{ask} || {{ grep -v GET /tmp/peers.log; false; }}", timeout=300)
    assert done.returncode == 0, done.stdout.decode()
    return json.loads(done.stdout)


def _install():
    pages, peer = DOWNLOADS / "python-docs", DOWNLOADS / "playwright-mcp"
    if not pages.exists():
        if not PYTHON_DOCS.exists():
            raise SystemExit("This benchmark needs its pages: apt-get install python3.11-doc")
        DOWNLOADS.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cp", "-rL", PYTHON_DOCS, pages], check=True)  # its scripts are symlinks
    if not peer.exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", peer, PEER], check=True)
    return pages, peer
