"""What `box.browser` does without an index: points, scripts and waiting."""

import re

import pytest

from noeta_sandbox import BrowserError, ConfigError
from noeta_sandbox.calls import browser as calls


def points(reply):
    return [int(number) for pair in re.findall(r"\((\d+), (\d+)\)", reply) for number in pair]


def test_a_point_is_found_and_clicked(own_browser, site):
    own_browser.navigate(
        site.page("""<body style="margin:0"><canvas id=c width=200 height=100></canvas>
        <p hidden>Unseen</p><p style="margin-top:2000px">Below</p><script>seen = [];
        c.onmouseup = (e) => seen.push([e.offsetX, e.offsetY, e.button, e.detail])</script>""")
    )
    places = own_browser.locate()
    assert re.search(r"<canvas>.* at \(100, 50\) size 200x100", places)
    assert "Unseen" not in places and "Below" not in places
    assert "on <canvas>" in own_browser.click_at(30.2, 40)
    own_browser.click_at(5, 6, button="right", count=2)
    for wrong, cause in [
        ({"x": 5000}, "outside"),
        ({"button": "l"}, "left"),
        ({"count": 0}, "1 to"),
    ]:
        with pytest.raises(BrowserError, match=cause):
            own_browser.click_at(**{"x": 1, "y": 1, **wrong})
    with pytest.raises(ConfigError, match="pixels"):
        own_browser.click_at(float("nan"), 1)
    assert own_browser.evaluate("seen") == [[30, 40, 0, 1], [5, 6, 2, 1], [5, 6, 2, 2]]


def test_a_drag_selects_text_or_drops(own_browser, site):
    own_browser.navigate(
        site.page("""<p>One (two)\n three four</p><p draggable=true>Card</p>
        <p ondragover="return false" ondrop="document.title = 'dropped'">Bin</p>
        <input type=password value=hunter2 aria-label=PIN>
        <p style="-webkit-text-security: disc; border: solid">hunter2</p>""")
    )
    reply = own_browser.drag_at(*points(own_browser.locate("(two) three")))
    assert 'The selected text is "(two) three".' in reply
    own_browser.drag_at(
        *points(own_browser.locate("Card"))[:2], *points(own_browser.locate("Bin"))[:2]
    )
    assert own_browser.evaluate("document.title") == "dropped"
    assert "hunter2" not in own_browser.locate()
    assert "hunter2" not in own_browser.click_at(*points(own_browser.locate("PIN")), count=3)


def test_a_script_gives_its_value_or_says_why_not(own_browser, site):
    own_browser.navigate(site.page("<script>const own = 7</script>"))
    for script, value in [
        ("own", 7),
        ("const a = 'é\\n'; a", "é\n"),
        ("const a = await Promise.resolve(2); a", 2),
        ("new Promise((done) => setTimeout(done, 20, [1.5, null]))", [1.5, None]),
        ("async () => new Map([['k', new Set([true])]])", {"k": [True]}),
        ("{a: 1, b: 2}", {"a": 1, "b": 2}),
        ("undefined", None),
        ("alert('hello'); 3", 3),
    ]:
        assert own_browser.evaluate(script) == value
    own_browser.save_state()
    assert "hello" in own_browser.extract()
    for script, cause in [
        ("missing", "ReferenceError: missing"),
        ("Promise.reject('no\\n[1] x')", r'"no \[1\] x"'),
        ("return 1", "Leave out `return`"),
        ("[document.body]", "DOM node"),
        ("const loop = {}; loop.loop = loop", "circular"),
        ("'x'.repeat(2e6)", "1,000,000"),
        ("['x'.repeat(2e6)]", "1,000,000"),
        ("JSON.stringify = () => '[1] x'; []", "replaced"),
        ("location.reload(); new Promise(() => {})", "went away"),
    ]:
        with pytest.raises(BrowserError, match=cause):
            own_browser.evaluate(script)


def test_a_wait_spans_calls_pages_and_frames(own_browser, site, monkeypatch):
    monkeypatch.setattr(calls, "_WAIT_STEP_SECONDS", 0.1)
    later = site.page('<iframe srcdoc="All <b>sa</b>ved"></iframe>')
    own_browser.navigate(site.page("<p hidden>All saved</p>"))
    with pytest.raises(BrowserError, match=r"did not show 'All saved' in 0\.3 s"):
        own_browser.wait_for("All saved", timeout=0.3)
    own_browser.evaluate(
        f"setTimeout(alert, 100, 'Soon'); setTimeout(() => location = '{later}', 700)"
    )
    reply = own_browser.wait_for("All saved", timeout=600)
    assert 'shows "All saved"' in reply and "Soon" in reply
    with pytest.raises(BrowserError, match="Give the text"):
        own_browser.wait_for(" ")
