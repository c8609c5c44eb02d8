"""A reply says what its call caused."""

import base64
import json

import pytest

from tests.browser.snapshots import index_of, lines_with


def test_faults_at_load_are_named_with_their_place(visit, site):
    script = site.file("broken.js", "fetch('/absent', {method: 'GET'});\n\n  missing();")
    reply = visit(f"<script src={script}></script><img src=gone.png><p role=alert>Sold out")
    assert f'Uncaught error: "ReferenceError: missing is not defined" at {script}:3:3' in reply
    assert f'GET {site.url}/absent "HTTP 404 (File not found)" at {script}:1:1' in reply
    assert f"Failed request: GET {site.url}/gone.png" in reply
    assert 'The page announced "Sold out".' in reply


def test_a_place_is_that_of_the_authors_file(visit, site):
    source_map = json.dumps({"sources": ["app.ts"], "mappings": "AAAA;AAgBE"})
    inline = f"data:application/json;base64,{base64.b64encode(source_map.encode()).decode()}"
    script = site.file("built.js", f"0;\nmissing();\n//# sourceMappingURL={inline}")
    assert f"at {site.url}/app.ts:17:3" in visit(f"<script src={script}></script>")


def test_faults_of_a_click_are_told_once_counted_and_bounded(browser, visit):
    page = visit(r"""
        <button onclick="null.x">Throw</button>
        <button onclick="Promise.reject(new Error('No\n[1] <a> stock'))">Reject</button>
        <button onclick="for (let i = 0; i < 3; i++) console.error('%s left', 0, {a: 1})"
            >Repeat</button>
        <button onclick="for (let i = 0; i < 300; i++) console.error(i, 'x'.repeat(999)); late()"
            >Flood</button>""")
    assert 'Uncaught error: "TypeError: Cannot read' in browser.click(index_of(page, "Throw"))
    reply = browser.click(index_of(page, "Reject"))
    assert 'Unhandled rejection: "Error: No [1] <a> stock"' in reply
    assert "TypeError" not in reply
    assert not lines_with(reply)
    reply = browser.click(index_of(page, "Repeat"))
    assert reply.count('Console error: "0 left {a: 1}"') == 1
    assert "(3 times)" in reply
    reply = browser.click(index_of(page, "Flood"))
    assert "298 more console errors" in reply
    assert "late is not defined" in reply
    assert len(reply) < 2000


def test_the_console_has_every_level_of_the_present_page(browser, visit):
    visit("<script>console.log('old')</script>")
    reply = visit("<script>console.log('ready', [1, true], null); console.warn('low')</script>")
    assert "ready" not in reply
    messages = browser._client.call_tool("browser_console", {})["content"][0]["text"]
    assert messages == 'Console log: "ready [1, true] null"\nConsole warning: "low"'


def test_an_action_says_what_changed_or_that_nothing_did(browser, visit):
    page = visit("""<p id=count>None yet</p><ul id=list><li>Ann<li>Bob</ul><input id=field>
        <div id=toast role=status></div>
        <button>Idle</button>
        <button popovertarget=search>Find</button><div popover=manual id=search><input></div>
        <select multiple id=many><option selected>a<option>b</select>
        <button onclick="many[1].selected = true">Pick</button>
        <button onclick="count.innerHTML = 'One <i hidden>secret</i>'">Add</button>
        <button onclick="list.append(list.firstChild)">Sort</button>
        <button onclick="field.value = 'x'">Fill</button>
        <button onclick="toast.append('Saved'); setTimeout(() => toast.innerText = '', 300)"
            >Save</button>""")

    def said(name):
        return browser.click(index_of(page, f'<button> "{name}"')).splitlines()[1:]

    assert said("Idle") == ["The page's text and elements did not change."]
    assert said("Add") == ['New on the page: "One".', 'Gone from the page: "None yet".']
    assert said("Sort") == ["The page's text changed its order."]
    assert said("Pick") == ["1 field changed in value."]
    assert said("Find") == ["Controls or pictures came or went, but no text."]
    assert said("Fill") == ["1 field changed in value."]
    assert 'The page announced "Saved".' in said("Save")


def test_a_page_that_reloads_without_end_can_be_left(browser, site, visit):
    try:
        visit("<script>setTimeout(() => location.reload())</script>")
    except OSError as error:
        assert "keeps reloading" in str(error)  # It may be read between two loads.
    reply = browser.navigate(f"{site.url}/slow?seconds=0.2&text=<title>Arrived</title>")
    assert "Title: Arrived" in reply
    assert "restarted" not in reply


def test_a_counter_announces_only_its_latest_values(browser, visit):
    page = visit("<input oninput='count.value = value.length'><output id=count></output>")
    reply = browser.type(index_of(page, "<input>"), "x" * 30)
    assert 'announced "30"' in reply
    assert reply.count("announced") <= 2


def test_an_error_page_gives_its_reason(browser, visit):
    reply = browser.click(index_of(visit("<a href='/echo'>Broken</a>"), "Broken"))
    assert "could not be loaded: net::ERR_EMPTY_RESPONSE" in reply
    assert "could not be loaded: net::ERR_EMPTY_RESPONSE" in browser.extract()


@pytest.mark.slow
def test_a_page_that_is_silent_without_a_running_script_is_waited_for(browser, visit):
    page = visit("""<button onclick="const request = new XMLHttpRequest();
        request.open('GET', '/slow?seconds=12.5&text=Late', false);
        request.send();
        this.after(request.responseText)">Ask</button>""")
    assert 'New on the page: "Late"' in browser.click(index_of(page, "Ask"))
