"""The contract between the browser process and the daemon that starts it."""

import json
import re
import shlex

from noeta_sandbox_tools.wire import LAUNCH
from tests.browser.snapshots import index_of


def converse(shell, state_dir, *requests, environment=""):
    """Start a browser process of its own, send it lines, and wait for it to exit."""
    lines = shlex.join(r if isinstance(r, str) else json.dumps(r) for r in requests)
    program = f"{environment} {shlex.join(LAUNCH)} browser --workspace . --state-dir {state_dir}"
    return [json.loads(line) for line in shell(f"printf '%s\\n' {lines} | {program}").splitlines()]


def call(tool, **arguments):
    return {"name": f"browser_{tool}", "arguments": arguments}


def text(reply):
    return reply["content"][0]["text"]


def test_each_bad_request_gets_one_clear_error(shell):
    complaints = {
        "one JSON object": "{",
        'no tool "browser_fly"': call("fly"),
        "'url' to be a string": call("navigate"),
        "'index' to be an integer": call("click", index=True),
        'no argument "force"': call("click", index=1, force=True),
        '"Entre" is not a key': call("press_key", key="Entre"),
    }
    replies = converse(shell, "bad-requests", *complaints.values())
    for complaint, reply in zip(complaints, replies, strict=True):
        assert reply["isError"]
        assert complaint in text(reply)


def test_a_second_process_keeps_cookies_and_reuses_no_index(shell, site):
    page = call("navigate", url=site.page("<input aria-label=Field value=ab>"))
    log_in = call("navigate", url=f"{site.url}/set-cookie?value=kept")
    *_, first, appended = converse(
        shell, "restarted", log_in, page, call("form_input_fill", index=1, value="c", clear=False)
    )
    assert 'now value="abc"' in text(appended)

    show_cookie = call("navigate", url=f"{site.url}/cookie")
    second, _, cookie = converse(shell, "restarted", page, show_cookie, call("get_markdown"))
    assert index_of(text(second), "Field") > index_of(text(first), "Field")
    assert "visitor=kept" in text(cookie)


def test_chromium_makes_no_requests_of_its_own(shell, site):
    # No name resolves, so a stray request is logged but goes nowhere.
    flags = "--log-net-log=$PWD/net.json '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'"
    shell(f"""mkdir logged; cat > logged/chromium-headless-shell <<END
#!/bin/sh
exec $(command -v chromium-headless-shell) "\\$@" {flags}
END
chmod +x logged/*""")
    # Forms and misspelt words are what set off autofill, password and dictionary requests.
    form = site.page("<form><input name=email><input type=password><textarea></textarea></form>")
    replies = converse(
        shell,
        "logged",
        call("navigate", url=form),
        call("form_input_fill", index=2, value="secret"),
        call("form_input_fill", index=3, value="mispelt wurds "),
        call("navigate", url=f"{site.url}/slow?seconds=5&text=Idle"),
        environment="PATH=$PWD/logged:$PATH",
    )
    assert not any(reply["isError"] for reply in replies)
    origins = re.findall(r'"(?:url|host)":"(\w+://[^/"]+)', shell("grep -v constants net.json"))
    assert set(origins) == {site.url}


def test_damaged_state_files_do_not_keep_it_from_starting(shell, site):
    shell("mkdir damaged; cd damaged; : >cookies.json; echo null >next-index.json")
    shell("echo tr >damaged/tasks.json; mkdir damaged/tasks.draft")
    page = call("navigate", url=site.page("<button>Go</button>"))
    [reply] = converse(shell, "damaged 2>damaged.log", page)
    assert index_of(text(reply), "Go") == 1
    assert "cookies.json" in shell("cat damaged.log")
    assert int(shell("cat damaged/next-index.json")) > 1
