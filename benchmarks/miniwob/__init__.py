"""MiniWoB++ tasks, solved by scripts that see only the text of the browser's replies.

The tasks are the MiniWoB++ authors' (MIT licence), from the `miniwob` package on PyPI.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from noeta.sdk import MountSpec

from benchmarks.miniwob.page import Page
from benchmarks.miniwob.solvers import BEYOND_FIVE_TOOLS, SOLVERS
from benchmarks.report import DOWNLOADS
from noeta_sandbox import DockerProvider, Sandbox
from tests.support.providers import cleaned_up
from tests.support.stock import allocate

PACKAGE = "miniwob==1.1.0"
SEEDS = range(1, 6)


def main(tasks=SOLVERS):
    mounts = [
        MountSpec(str(_install()), "/tasks", "ro"),
        MountSpec(str(Path(__file__).with_name("server.py")), "/server.py", "ro"),
    ]
    print("| Task | Reward by seed | Score |\n| --- | --- | --- |")
    solved = 0
    with (
        tempfile.TemporaryDirectory() as state,
        cleaned_up(DockerProvider, state_dir=state, egress="none") as make,
    ):
        box = allocate(make(), mounts=mounts)
        site = f"http://127.0.0.1:{box.out('python3 /server.py /tasks')}"
        for task in tasks:
            # The others keep to the SDK's own adapter, and so to its five tools.
            browser = Sandbox(box.handle).browser if task in BEYOND_FIVE_TOOLS else box.browser
            rewards = [_play(box, browser, site, task, seed) for seed in SEEDS]
            solved += rewards.count(1)
            by_seed = " ".join(f"{reward:g}" for reward in rewards)
            print(f"| {task} | {by_seed} | {rewards.count(1) / len(SEEDS):g} |", flush=True)
    episodes = len(tasks) * len(SEEDS)
    print(f"\n{solved} of {episodes} episodes solved.")
    if solved < episodes:
        raise SystemExit("Some episodes were not solved.")


def _play(box, browser, site, task, seed):
    """The reward that the task's own page gave, or 0 if the episode did not end."""
    episode = f"/miniwob/{task}.html?seed={seed}"
    browser.navigate(site + episode)
    page = Page(browser)
    try:
        SOLVERS[task](page)
    except (LookupError, OSError) as error:
        print(f"{task}, seed {seed}: {error}\n{page.snapshot}", file=sys.stderr)
    return float(box.out(f"curl -fs '{site}/reward{episode}'"))


def _install():
    target = DOWNLOADS / "miniwob"
    if not target.exists():
        install = ["uv", "pip", "install", "--quiet", "--no-deps", "--target", target, PACKAGE]
        subprocess.run([sys.executable, "-m", *install], check=True)
    return target / "miniwob" / "html"
