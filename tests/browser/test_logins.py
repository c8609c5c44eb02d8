"""Logins outlive the browser, and move between browsers as a saved state."""

import json
import struct

import pytest
from noeta.sdk import SandboxSpec

from noeta_sandbox import BrowserError, DockerProvider, Sandbox
from tests.browser.snapshots import index_of
from tests.browser.test_process import call, converse, text
from tests.support.providers import cleaned_up
from tests.support.sessions import SERVE

# With `?NAME` it logs in. It keeps its database open, as apps do.
APP = """<script>
const name = location.search.slice(1), opening = indexedDB.open("app");
if (name) [document.cookie, localStorage.user] = [`user=${name}`, name];
opening.onupgradeneeded = () => opening.result.createObjectStore("users");
opening.onsuccess = () => {
  const work = opening.result.transaction("users", "readwrite"), users = work.objectStore("users");
  if (name) users.put(name, "me");
  const read = users.get("me"), cookie = document.cookie.match(/user=(\\w+)/)?.[1];
  work.oncomplete = () =>
    document.body.append(`Known as ${cookie} ${localStorage.user} ${read.result}.`);
};
opening.onerror = () => document.body.append(`Known as nobody: ${opening.error}`);
</script><body>"""


def known_as(name):
    return f"Known as {name} {name} {name}."


def reading(url, sign="Known as"):
    return call("navigate", url=url), call("wait_for", text=sign), call("get_markdown")


@pytest.mark.slow
def test_a_login_outlives_a_crash_that_follows_at_once_a_hang_and_a_stop(docker_engine, tmp_path):
    with cleaned_up(DockerProvider, state_dir=tmp_path) as make_provider:
        box = Sandbox((provider := make_provider()).allocate("logins", SandboxSpec(image="")))

        def page(name=""):
            box.browser.navigate(f"localhost:8080/app.html?{name}")
            box.browser.wait_for("Known as")
            return box.browser.extract()

        box.files.write("app.html", APP)
        box.run(SERVE)
        assert known_as("Ann") in page("Ann")
        box.run("kill -9 $(pgrep -f '[c]hromium')")
        assert known_as("Ann") in page()
        box.run("kill -STOP $(pgrep -f '[c]hromium')")
        assert known_as("Ann") in page()
        assert known_as("Bob") in page("Bob")
        provider.stop(box.id)
        box.run(f"rm /var/lib/noeta-sandbox/browser/recent-writes.json; {SERVE}")
        assert known_as("Bob") in page()


@pytest.mark.slow
def test_a_saved_state_replaces_another_and_a_bad_one_changes_nothing(shell, site):
    app = site.page(APP)
    other_site = app.replace("127.0.0.1", "localhost")
    converse(shell, "saving", *reading(f"{app}?Ann"))
    [state] = map(text, converse(shell, "saving", call("save_state")))
    state = json.dumps(json.JSONDecoder().raw_decode(state)[0])
    database = {"name": "app", "version": 0, "stores": []}
    bad = [
        "{",
        "{}",
        json.dumps({"cookies": [{"name": "a", "value": "b"}]}),
        json.dumps({"origins": [{"origin": "file:///"}]}),
        json.dumps({"origins": [{"origin": site.url, "indexedDB": [database]}]}),
    ]
    replies = converse(
        shell,
        "loading",
        *reading(f"{other_site}?Cy"),
        *reading(f"{app}?Bob"),
        *(call("load_state", state=each) for each in bad),
        *reading(app),
        call("load_state", state=state),
        *reading(app),
        *reading(other_site),
    )
    *refusals, _, _, kept, loaded, _, _, replaced, _, _, cleared = map(text, replies[6:])
    assert [refusal for refusal in refusals if "Nothing was changed" not in refusal] == []
    assert known_as("Bob") in kept
    assert loaded.startswith("Loaded 1 cookies") and "\n" not in loaded
    assert known_as("Ann") in replaced
    assert known_as("undefined") in cleared


@pytest.mark.slow
def test_saved_cookies_load_beside_a_damaged_profile(shell, site):
    converse(shell, "spoilt", *reading(f"{site.page(APP)}?Ann"))
    # As the first release saved them.
    cookie = {"name": "old", "value": "kept", "domain": "127.0.0.1", "path": "/", "expires": -1}
    cookie |= {"httpOnly": True, "secure": False, "sameSite": "Lax"}
    shell(f"""cd spoilt; find . -type f | while read -r file; do echo '[[1]]' >"$file"; done
        echo '{json.dumps([cookie])}' >cookies.json""")
    *_, page = converse(shell, "spoilt", *reading(f"{site.url}/cookie", "Cookie"))
    assert "Cookie: old=kept" in text(page)


def test_the_viewport_is_resized_for_pictures_and_later_tabs(own_browser, site, visit):
    sized = site.page("<script>onresize = onload = () => document.title = innerWidth</script>")
    browser, resize = own_browser, own_browser.resize
    reply = visit(f"<a href={sized} target=_blank>Open</a>")
    with pytest.raises(BrowserError, match="from 100 to 4096"):
        resize(width=0, height=844)
    resize(width=390, height=844)
    try:
        assert struct.unpack(">II", browser.screenshot()[16:24]) == (390, 844)
        browser.click(index_of(reply, "Open"))
        page = browser.extract()
        assert "Title: 390" in page
        browser.click(index_of(page, "Close this tab"))
    finally:
        resize(width=1280, height=800)
