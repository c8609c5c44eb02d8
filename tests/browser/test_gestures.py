"""Editors, styled sliders, and what takes more of the mouse than a click."""

import json

import pytest

from tests.browser.snapshots import index_of, lines_with, text_of

CODE = "<p>Hi  (there)</p>\n    [x]"


def test_text_arrives_exactly_in_editors_and_a_difference_is_told(browser, visit):
    reply = visit("""<div contenteditable aria-label=Closing style="white-space:pre"
        onkeyup="event.key === '[' && document.execCommand('insertText', false, ']')">old</div>
        <div><div style="height:0;overflow:hidden"><textarea aria-label=Drawn
          onpaste="drawn.textContent = event.clipboardData.getData('text/plain'); return false"
          oncopy="event.clipboardData.setData('text/plain', drawn.textContent)"></textarea></div>
          <div id=drawn style="cursor:text">old</div></div>
        <div><textarea aria-label=Trap style="position:absolute;left:-999px"></textarea>Form</div>
        <input aria-label=Short maxlength=4><input type=password aria-label=Pin maxlength=4>""")
    for editor in ("Closing", "Drawn"):
        outcome = browser.type(index_of(reply, editor), CODE)
        assert f"now value={json.dumps(CODE)}." in outcome
    assert not lines_with(reply, "Trap")
    assert 'value=" a  ", which differs' in browser.type(index_of(reply, "Short"), " a  b")
    assert "not shown), which differs" in browser.type(index_of(reply, "Pin"), "secret")


def test_styled_sliders_are_set_and_a_combobox_opens_or_fails(browser, visit):
    reply = visit("""<div style="height:9px"><input type=range aria-label=Clipped value=10
        style="position:absolute;clip:rect(0,0,0,0)" onkeyup="document.title = value"></div>
        <p role=slider tabindex=0 aria-label=Fives aria-valuenow=0 aria-valuemax=50 onkeydown="
          this.ariaValueNow -= {ArrowLeft: 5, ArrowRight: -5}[event.key] ?? 0">o</p>
        <div style="position:relative;width:150px" onmousedown="fruit.ariaExpanded = true">
          <input id=fruit role=combobox readonly aria-expanded=false aria-label=Fruit>
          <span style="position:absolute;inset:0 -30px 0 0">Apple</span></div>
        <input role=combobox readonly aria-expanded=false aria-label=Dead>""")
    assert 'now value="70"' in browser.type(index_of(reply, "Clipped"), "70")
    assert "Title: 70" in browser.extract()
    assert 'now value="35".' in browser.type(index_of(reply, "Fives"), "35")
    assert 'value="10", which differs' in browser.type(index_of(reply, "Fives"), "11")
    with pytest.raises(OSError, match='to "50"'):
        browser.type(index_of(reply, "Fives"), "55")
    assert "expanded" in browser.click(index_of(reply, "Fruit"))
    with pytest.raises(OSError, match="did not open"):
        browser.click(index_of(reply, "Dead"))


def test_a_double_click_and_the_wheel_are_offered(browser, visit):
    reply = visit("""<ul ondblclick="document.title = event.target.innerText">
        <li>a.txt<li>b.txt</ul>
        <div style="height:100px;overflow:hidden" onwheel="this.scrollTop += event.deltaY">
        <div style="height:170px;position:relative"><p style="position:absolute;top:30px">Two<p
          style="position:absolute;top:0px">One</div></div>""")
    assert text_of(browser.extract()).split()[-2:] == ["One", "Two"]
    assert "double-clicked" in browser.click(index_of(reply, "b.txt", "double-click"))
    assert not lines_with(reply, "more above")
    browser.click(index_of(reply, "more below"))
    assert "Title: b.txt" in (after := browser.extract())
    assert lines_with(after, "more above")
    assert not lines_with(after, "more below")


def test_things_are_dragged_by_typing_where_to(browser, visit):
    reply = visit("""<p id=card draggable=true>Card</p><h2>Nowhere</h2>
        <div ondragover="return false" ondrop="this.append(card)">Done</div>
        <p style="cursor:grab" onpointerdown="window.held = this">Chip</p>
        <div onpointerup="this.append(held)">Tray</div>""")
    card = index_of(reply, "Card", "to drag it")
    assert "did not change" in browser.type(card, "Nowhere")
    with pytest.raises(OSError, match="0 places"):
        browser.type(card, "Absent")
    browser.type(card, str(index_of(reply, "Done", "a place to drop")))
    browser.type(index_of(reply, "Chip", "to drag it"), "Tray")
    assert text_of(browser.extract()).split()[-4:] == ["Done", "Card", "Tray", "Chip"]


def test_other_buttons_more_clicks_and_a_drag_by_numbers(own_browser, visit):
    reply = visit("""<button oncontextmenu="out.append('menu ')" ondblclick="out.append('twice ')"
        >File</button><button onmouseup="out.append('dropped ')">Bin</button><p id=out>""")
    file, place = index_of(reply, "File", "double-click"), index_of(reply, "Bin")
    own_browser.click(file, button="right")
    own_browser.click(file, count=2)
    own_browser.drag(file, place)
    own_browser.type(file, "drag to Bin")
    assert "menu twice dropped dropped" in own_browser.extract()
