import re

import pytest

from tests.browser.snapshots import index_of, line_with, lines_with


def test_click_scrolls_and_is_a_real_click(browser, visit):
    reply = visit("""<div style="height:3000px"></div>
        <button onclick="document.title = 'trusted ' + event.isTrusted">Far</button>""")
    assert "clicked" in browser.click(index_of(reply, "Far"))
    assert "Title: trusted true" in browser.extract()


def test_click_names_what_covers_its_target(browser, visit):
    reply = visit("""<button>Buy</button>
        <div style="position:fixed;top:0;left:0;width:100%;height:90px">We use cookies</div>""")
    with pytest.raises(OSError, match='covered by <div> "We use cookies"'):
        browser.click(index_of(reply, "Buy"))


def test_click_reports_the_new_url_and_there_is_a_way_back(browser, site, visit):
    reply = visit("<title>First</title><a href='/status?code=404'>Onward</a>")
    assert f"Now at {site.url}/status?code=404 (HTTP 404" in browser.click(
        index_of(reply, "Onward")
    )
    assert "Now at" in browser.click(index_of(browser.extract(), "Go back"))
    assert "Title: First" in browser.extract()


def test_click_waits_for_the_request_it_sets_off(browser, visit):
    reply = visit("""<button onclick="fetch('/slow?seconds=0.5&text=Arrived')
        .then((r) => r.text()).then((text) => document.body.append(text))">Load</button>""")
    browser.click(index_of(reply, "Load"))
    assert "Arrived" in browser.extract()


def test_a_page_that_never_rests_can_be_used(browser, visit):
    reply = visit("""<p id=clock></p><button onclick="document.title = 'hit'">Go</button>
        <script>(function run() { clock.innerText = Date.now(); setTimeout(run, 5); })()
        </script>""")
    browser.click(index_of(reply, "<button>"))
    assert "Title: hit" in browser.extract()


def test_typing_replaces_the_value_and_enter_submits(browser, visit):
    reply = visit("<form><input name=q aria-label=Query value=old></form>")
    outcome = browser.type(index_of(reply, "Query"), "new 中", submit=True)
    assert "filled" in outcome
    assert "Enter" in outcome
    assert outcome.endswith("?q=new+%E4%B8%AD")


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        ("<input value=old aria-label=F>", "", ""),
        ("<input maxlength=3 aria-label=F>", "abcdef", "abc"),
        ("<input type=number value=1 aria-label=F>", "42", "42"),
        ("<textarea aria-label=F>old</textarea>", "a\n" + "b" * 60, "a\\n" + "b" * 60),
        ("<div contenteditable aria-label=F><p>old</div>", "new", "new"),
        ("<select aria-label=F><option>A<option value=2>Blue</select>", "blue", "Blue"),
        ("<select multiple aria-label=F><option>A<option>B<option>C</select>", "A, C", "A, C"),
        ("<input type=date aria-label=F>", "2031-04-15", "2031-04-15"),
        ("<input type=time aria-label=F>", "14:30", "14:30"),
        ("<input type=range aria-label=F>", "70", "70"),
    ],
)
def test_each_kind_of_field_takes_a_value_and_tells_the_page(browser, visit, field, text, value):
    reply = visit(f"<div oninput=\"document.title = 'told'\">{field}</div>")
    assert f'now value="{value}"' in browser.type(index_of(reply, '"F"'), text)
    assert "Title: told" in browser.extract()


@pytest.mark.parametrize(
    ("field", "complaint"),
    [
        ("<input type=date aria-label=F>", "takes a date such as"),
        ("<input type=range aria-label=F>", "takes a number"),
        ("<select aria-label=F><option>A</select>", 'no option "soon". Try: ["A"]'),
        ("<input disabled aria-label=F>", "is disabled"),
        ("<input readonly aria-label=F>", "is read-only"),
        ("<button>F</button>", "takes no text"),
        ("<input type=file aria-label=F>", 'no file "soon"'),
    ],
)
def test_a_value_that_does_not_fit_is_refused(browser, visit, field, complaint):
    with pytest.raises(OSError, match=re.escape(complaint)):
        browser.type(index_of(visit(field), '"F"'), "soon")


def test_typing_waits_for_a_debounced_key_driven_autocomplete(browser, visit):
    reply = visit("""<input id=f aria-label=City><ul id=list></ul><script>let timer;
        f.onkeyup = () => {
          clearTimeout(timer);
          timer = setTimeout(() => list.innerHTML = `<li role=option>${f.value}lo`, 300);
        };</script>""")
    browser.type(index_of(reply, "City"), "Os")
    assert lines_with(browser.extract(), 'role=option "Oslo"')


SHOW_FILE = "onchange='this.files[0].text().then((text) => document.title = text)'"


def test_a_file_input_takes_only_workspace_files(browser, visit, shell):
    shell("echo contents > upload.txt; ln -sf /etc/passwd escape.txt")
    field = index_of(visit(f"<input type=file aria-label=Attach {SHOW_FILE}>"), "Attach")
    with pytest.raises(OSError, match="outside the workspace"):
        browser.type(field, "escape.txt")
    assert 'value="upload.txt"' in browser.type(field, "upload.txt")
    assert "Title: contents" in browser.extract()


def test_a_file_chooser_opened_by_a_button_can_be_answered(browser, visit, shell):
    shell("echo chosen > chosen.txt")
    reply = visit(f"<input type=file id=f hidden {SHOW_FILE}><button onclick=f.click()>Up</button>")
    assert "file chooser opened" in browser.click(index_of(reply, '"Up"'))
    browser.type(index_of(browser.extract(), "File chooser"), "chosen.txt")
    assert "Title: chosen" in browser.extract()


@pytest.mark.parametrize(
    "wiring",
    [
        "<style>ul {display:none} nav:hover ul {display:block}</style>",
        """<script>menu.hidden = true;
           menu.parentNode.onmouseenter = () => menu.hidden = false</script>""",
    ],
    ids=["css", "script"],
)
def test_a_hover_menu_is_reachable(browser, visit, wiring):
    reply = visit(f"""<p>Top<nav><a href=/elsewhere>Products</a>
        <ul id=menu><li><button onclick="document.title = 'hit'">Hats</button></ul></nav>
        {wiring}""")
    browser.click(index_of(reply, "Products", "hover"))
    browser.click(index_of(browser.extract(), '<button> "Hats"'))
    assert "Title: hit" in browser.extract()


@pytest.mark.parametrize("box", ["", "height:200px;overflow:auto"], ids=["page", "box"])
def test_content_that_loads_on_scroll_is_reachable(browser, visit, box):
    reply = visit(f"""<div style="{box}"><p style="height:2500px">Feed<p id=end>.</div><script>
        new IntersectionObserver(([seen]) => seen.isIntersecting && end.append("Loaded"))
          .observe(end)</script>""")
    assert "Loaded" not in browser.extract()
    browser.click(index_of(reply, "croll", "down"))
    assert "Loaded" in browser.extract()


def test_dialogs_are_reported_and_can_be_answered_otherwise(browser, visit):
    reply = visit("""<button onclick="document.title = confirm('Sure?')">Confirm</button>
        <button onclick="document.title = prompt('Name?')">Prompt</button>""")
    confirm, prompt = index_of(reply, '"Confirm"'), index_of(reply, '"Prompt"')
    assert 'confirm dialog "Sure?" was accepted' in browser.click(confirm)
    answer = index_of(browser.extract(), "Next confirm or prompt")
    browser.click(answer)
    assert "was dismissed" in browser.click(confirm)
    assert "Title: false" in browser.extract()
    browser.type(answer, "Ann")
    assert 'accepted with "Ann"' in browser.click(prompt)
    assert "Title: Ann" in browser.extract()


def test_a_new_tab_is_followed_with_a_way_back(browser, site, visit):
    other = site.page("<title>Second</title>")
    link = index_of(visit(f"<title>First</title><a target=_blank href={other}>Open</a>"), "Open")
    outcome = browser.click(link)
    assert "A new tab opened" in outcome
    assert f"Now at {other}" in outcome
    with pytest.raises(OSError, match="in another tab"):
        browser.click(link)
    browser.click(index_of(browser.extract(), "Switch to tab"))
    first = browser.extract()
    assert "Title: First" in first
    browser.click(index_of(first, "Close this tab"))
    assert "Title: Second" in browser.extract()


def test_a_popup_that_closes_itself_returns_to_its_opener(browser, site, visit):
    popup = site.page("<button onclick=window.close()>Done</button>")
    reply = visit(f"<title>Opener</title><button onclick=\"window.open('{popup}')\">Open</button>")
    browser.click(index_of(reply, '"Open"'))
    assert "closed" in browser.click(index_of(browser.extract(), '"Done"'))
    assert "Title: Opener" in browser.extract()


@pytest.mark.parametrize("attribute", ["", "download", "target=_blank"])
def test_downloads_land_in_the_workspace_under_safe_new_names(browser, visit, shell, attribute):
    reply = visit(f"<a {attribute} href='/attachment?name=../../a $(b).csv'>Export</a>")
    outcomes = [browser.click(index_of(reply, "Export")) for _ in range(2)]
    paths = {re.search(r"Downloaded to (\S+/downloads/\w[\w.-]*) ", o)[1] for o in outcomes}
    assert [shell(f"cat {path}") for path in paths] == ["a,b\n", "a,b\n"]
    assert line_with(browser.extract(), "Export")


def test_the_oldest_tabs_are_closed_beyond_eight(browser, site, visit):
    reply = visit("<a target=_blank href=''>Again</a>")
    for _ in range(8):
        outcome = browser.click(index_of(reply, "Again"))
        reply = browser.extract()
    assert "The least recently used tab" in outcome
    assert len(lines_with(reply, "Switch to tab")) == 7
    for _ in range(7):
        browser.click(index_of(browser.extract(), "Close this tab"))
    assert not lines_with(browser.extract(), "Switch to tab")


def test_a_form_that_chromium_refuses_to_send_says_why(browser, visit):
    reply = visit("""<form onsubmit="mail.value = ''; return false">
        <input id=mail type=email aria-label=Mail required><button>Send</button></form>""")
    mail, send = index_of(reply, "Mail"), index_of(reply, "Send")
    browser.type(mail, "ann")
    assert 'but <input> email "Mail" is invalid: "Please include' in browser.click(send)
    assert 'invalid="Please include' in line_with(browser.extract(), "Mail")
    browser.type(mail, "ann@example.org")
    assert "invalid" not in browser.click(send) + browser.extract()
