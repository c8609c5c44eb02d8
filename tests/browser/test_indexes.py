import pytest

from tests.browser.snapshots import index_of, lines_with, text_of

ROWS = "".join(
    f"<li><span>{name}</span> <button onclick='remove_(this)'>Delete</button>"
    for name in ("Ann", "Bob", "Cy")
)


def test_an_index_follows_its_element_when_the_page_changes(browser, visit):
    reply = visit(f"<ul>{ROWS}</ul><script>remove_ = (b) => b.parentNode.remove()</script>")
    browser.click(index_of(reply, "Ann"))
    assert index_of(browser.extract(), "Bob") == index_of(reply, "Bob")
    browser.click(index_of(reply, "Bob"))
    with pytest.raises(OSError, match="Extract again"):
        browser.click(index_of(reply, "Bob"))
    assert text_of(browser.extract()).endswith("\n\n- Cy Delete")


def test_a_button_reused_for_another_row_loses_its_index(browser, visit):
    reply = visit(f"""<ul>{ROWS}</ul><script>remove_ = () => {{
        const names = document.querySelectorAll("span");
        names[0].textContent = "Bob"; names[1].textContent = "Cy"; names[2].parentNode.remove();
        }}</script>""")
    browser.click(index_of(reply, "Ann"))
    with pytest.raises(OSError, match="Extract again"):
        browser.click(index_of(reply, "Bob"))
    assert index_of(browser.extract(), "Bob") > index_of(reply, "Cy")


def test_an_index_from_the_last_page_hits_nothing_on_this_one(browser, visit):
    page = "<button onclick=\"document.title = 'hit'\">Go</button>"
    old = index_of(visit(page), "<button>")
    assert index_of(visit(page), "<button>") != old
    with pytest.raises(OSError, match="Extract again"):
        browser.click(old)
    assert "Title: hit" not in browser.extract()


def test_an_index_never_given_out_is_refused(browser):
    with pytest.raises(OSError, match=r"no element \[999999\]"):
        browser.click(999_999)


def test_a_click_is_withheld_when_another_element_slips_under_the_mouse(browser, visit):
    reply = visit("""<style>button {position:absolute;top:0;left:0;width:90px}</style>
        <button onmousemove="trap.hidden = false">Safe</button>
        <button id=trap hidden onclick="document.title = 'hit'">Trap</button>""")
    with pytest.raises(OSError, match='covered by <button> "Trap"'):
        browser.click(index_of(reply, '<button> "Safe"'))
    snapshot = browser.extract()
    assert "Title: hit" not in snapshot
    assert lines_with(snapshot, '<button> "Trap"')
