"""A sandbox starts, answers as it would to the SDK, and has a browser of a safe age."""

import posixpath
import re
import time

import httpx

from noeta_sandbox.basics.command_line import on_docker
from noeta_sandbox.cli.trials.bench import SECONDS, Bench, output
from noeta_sandbox.errors import SandboxError
from noeta_sandbox.settings.variables import provider_name
from noeta_sandbox_tools.wire import ADDED_BROWSER, routes

# Debian dates a package's files by its release. The daemon prefers the first folder.
_CHROMIUM_FOLDERS = (f"{posixpath.dirname(ADDED_BROWSER)}/chromium", "/usr/lib/chromium")
_CHROMIUM_FILE = "headless_lib_data.pak"
_CHROMIUM_DAYS = 30


def round_trip(bench: Bench) -> str:
    handle, command = bench.first.handle, "touch /workspace/probe && id -un"
    try:
        response = httpx.post(
            f"{handle.base_url}{routes.stock_exec.path}",
            json={"command": command},
            headers=handle.auth.connect_headers(),
            timeout=SECONDS,
            trust_env=False,
        )
        reply = response.raise_for_status().json()
    except httpx.HTTPError as error:
        raise SandboxError(
            f"The sandbox did not answer: {error}. Run {on_docker('build')} and retry."
        ) from error
    if not reply["success"] or reply["data"]["exit_code"] != 0:
        raise SandboxError(
            f"`{command}` failed in the sandbox: {reply}. Check the NOETA_SANDBOX_IMAGE "
            "and NOETA_SANDBOX_USER settings."
        )
    return f"a sandbox started, and wrote to /workspace as {reply['data']['output'].strip()}"


def browser(bench: Bench) -> str:
    files = " ".join(f"{folder}/{_CHROMIUM_FILE}" for folder in _CHROMIUM_FOLDERS)
    dates = output(bench.first, f"stat -c %Y {files} 2>/dev/null || true")
    if not (released := re.match(r"[0-9]{1,12}", dates)):
        return f"the image has none. {on_docker('build', '--base', 'IMAGE')} adds it."
    days = max(0, int(time.time() - int(released[0])) // 86400)
    found = f"Chromium is {days} day(s) old"
    if days <= _CHROMIUM_DAYS:
        return found
    remedy = (
        f"Run {on_docker('build', '--refresh')}, with the options that the image was built with"
    )
    if provider_name() != "docker":
        remedy += ", and deploy the result under a new tag"
    return f"{found}. Warning: it probably lacks security fixes. {remedy}."
