"""Our browser tools, through the SDK's own adapter, beside two peers in the same container."""

import json
import re
import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from noeta.sdk import MountSpec

from benchmarks.report import DOWNLOADS, Ratio, interleaved, table, timed
from noeta_sandbox import DockerProvider
from tests.support.providers import cleaned_up
from tests.support.stock import allocate

ROUNDS = 5
PAGES = ["library/json.html", "library/stdtypes.html", "genindex-all.html"]
PEER = "@playwright/mcp@0.0.86"
DOCS_PACKAGES = ["python3.11-doc", "libjs-jquery", "libjs-underscore"]
DOCS_FOLDER = "usr/share/doc/python3.11/html"
SITE = "http://127.0.0.1:8000"
TASK_START, TASK_FACT = "library/netdata.html", "--json-lines"
TASK_LINK, TASK_ADDRESS = "json — JSON encoder", "json.html"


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
        _peer(box, "raw", url="about:blank")  # Waits for the peers and their pages.
        for page in PAGES:
            url, name = f"{SITE}/{page}", Path(page).stem
            peers = [partial(_peer, box, peer, url=url) for peer in ("raw", "mcp")]
            took = interleaved(ROUNDS, partial(_ours, box.browser, url), *peers)
            goal = 2 if page == PAGES[0] else 1.5
            rows += [
                Ratio(f"navigate, {name}", took["navigate"], "raw `goto`", took["goto"], goal),
                Ratio(f"navigate and extract, {name}", took["read"], "MCP navigate",
                      took["mcp navigate"], 0.8),
                Ratio(f"click, {name}", took["click"], "MCP click", took["mcp click"], 0.3),
            ]  # fmt: skip
        ours = _task(box.browser)
        theirs = _peer(box, "task", url=f"{SITE}/{TASK_START}", link=TASK_ADDRESS, fact=TASK_FACT)
    print(table(rows))
    print(f"\nCharacters read for one task: {ours:,}; with MCP {theirs:,} ({ours / theirs:.2f}x).")


def _ours(browser, url):
    navigate = timed(browser.navigate, url)
    start = time.perf_counter()
    snapshot = browser.extract()
    read = navigate + time.perf_counter() - start
    click = timed(browser.click, int(re.search(r"\[(\d+)\] <input.*Quick search", snapshot)[1]))
    # Each contender starts from, and leaves, a blank page.
    browser.navigate("about:blank")
    return {"navigate": navigate, "read": read, "click": click}


def _peer(box, name, **arguments):
    address = f"127.0.0.1:8001/{name}?{urlencode(arguments)}"
    ask = f"curl -fs --retry 30 --retry-delay 1 --retry-connrefused '{address}'"
    done = box.run(f"{ask} || {{ grep -v GET /tmp/peers.log; false; }}", timeout=300)
    assert done.returncode == 0, done.stdout.decode()
    return json.loads(done.stdout)


def _task(browser):
    """The characters that a model reads to follow a link and find a fact at the end of its page."""
    replies = [browser.navigate(f"{SITE}/{TASK_START}")]

    def read_until(pattern):
        while not (found := re.search(pattern, replies[-1])):
            if turn := re.search(r"\[(\d+)\] <browser> Next part", replies[-1]):
                replies.append(browser.click(int(turn[1])))
            elif replies[-1].startswith("Title:"):
                raise AssertionError(f"{pattern} is not on the page")
            replies.append(browser.extract())
        return found

    replies.append(browser.click(int(read_until(rf'\[(\d+)\] <a> "{TASK_LINK}')[1])))
    read_until(TASK_FACT)
    return sum(map(len, replies))


def _install():
    pages, peer = DOWNLOADS / "python-docs", DOWNLOADS / "playwright-mcp"
    DOWNLOADS.mkdir(parents=True, exist_ok=True)
    if not pages.exists():
        with tempfile.TemporaryDirectory(dir=DOWNLOADS) as folder:
            # Unpacked and not installed, which needs no root.
            _run("apt-get", "download", "-qq", *DOCS_PACKAGES, cwd=folder)
            for package in Path(folder).glob("*.deb"):
                _run("dpkg", "--extract", package, folder)
            # The copy follows the symlinks to its scripts.
            shutil.copytree(Path(folder, DOCS_FOLDER), Path(folder, "pages")).rename(pages)
    if not (peer / "node_modules/@playwright/mcp/cli.js").exists():
        _run("npm", "install", "--silent", "--prefix", peer, PEER)
    return pages, peer


def _run(*command, cwd=None):
    try:
        subprocess.run(command, cwd=cwd, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"This benchmark needs npm and Debian 12's packages: {error}") from error
