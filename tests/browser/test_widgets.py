"""Controls that pages build for themselves: each is offered once, and a click goes where meant."""

import pytest

from tests.browser.snapshots import index_of, line_with, lines_with

PICTURE = "data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg'/>"


def described(reply):
    return [line.partition(" ")[2] for line in lines_with(reply) if "<browser>" not in line]


def test_a_tab_and_its_link_are_one_element_clicked_through_the_link(browser, visit):
    reply = visit("""<li role=tab aria-selected=true>
        <a href=#one onclick="document.title = 'hit'">One</a></li>""")
    assert described(reply) == ['<li> role=tab "One" selected']
    browser.click(index_of(reply, '"One"'))
    assert "Title: hit" in browser.extract()


def test_listeners_that_only_serve_real_controls_add_no_lines(visit):
    reply = visit("""<div role=dialog onmousedown=0>Sure?<p onmousedown=0><button>Yes</button></p>
        <div style="cursor:se-resize;height:9px" onmouseover=0></div></div>
        <ul onclick=0><li><div role=menuitem>Open</div></ul>
        <h3 role=tab aria-expanded=false onclick=0 onmouseenter=0>More</h3><p hidden>Text""")
    assert described(reply) == [
        '<button> "Yes"',
        '<div> role=menuitem "Open"',
        '<h3> role=tab "More" collapsed',
    ]


def test_a_click_on_a_row_avoids_the_icon_in_its_middle(browser, visit):
    reply = visit("""<div style="display:flex" onclick="document.title ||= 'row'">
        <b style="flex:1">Mail</b><i style="flex:1" class=trash onclick="document.title = 'trash'">
        </i><b style="flex:1">Today</b></div>""")
    browser.click(index_of(reply, "<div>"))
    assert "Title: row" in browser.extract()


def test_an_element_filled_by_others_is_not_clicked_through_them(browser, visit):
    reply = visit("""<div role=button aria-label=Both style="display:flex">
        <b style="flex:1" role=link>Keep</b><b style="flex:1" role=link>Drop</b></div>""")
    with pytest.raises(OSError, match="is filled by others, such as <b>"):
        browser.click(index_of(reply, "Both"))


def test_swatches_and_style_sheet_icons_are_told_by_their_paint(visit):
    reply = visit("""<style>p {height:20px}</style><p onclick=0 style="background:red"></p>
        <p onclick=0 style="background:url(/img/star.png)"></p>
        <svg><circle r=9 cx=9 cy=9 fill=blue onclick=0 /></svg>""")
    assert described(reply) == [
        '<p> color="rgb(255, 0, 0)"',
        '<p> icon="star.png"',
        '<circle> color="rgb(0, 0, 255)"',
    ]


@pytest.mark.parametrize(
    "shape",
    [
        "shape=rect coords=100,0,140,30",
        "shape=circle coords=150,50,9",
        "shape=poly coords=100,0,199,0,199,99,190,99,190,9,100,9",
        "shape=default",
    ],
)
def test_an_area_of_an_image_map_is_offered_and_clicked(browser, visit, shape):
    reply = visit(f"""<p style="height:2000px"></p>
        <img src="{PICTURE}" width=200 height=100 usemap=#m alt=Map><map name=m>
        <area coords=0,0,100,100 href=#west alt=West><area {shape} href=#east alt=East></map>""")
    assert browser.click(index_of(reply, '<area> "East"')).endswith("#east")


@pytest.mark.parametrize("role", ["role=slider", ""])
def test_a_slider_built_from_spans_is_moved_by_typing_key_names(browser, visit, role):
    reply = visit(f"""<span {role} tabindex=0 aria-label=Volume aria-valuenow=3
        style="display:block;height:9px"
        onkeydown="this.ariaValueNow -= event.key === 'ArrowLeft' ? 1 : -1"></span>""")
    slider = index_of(reply, "Volume")
    with pytest.raises(OSError, match="type key names"):
        browser.type(slider, "loud")
    assert 'now value="5"' in browser.type(slider, "ArrowRight ArrowRight")


def test_a_field_masked_by_its_style_is_a_password(visit):
    reply = visit("<input aria-label=Pin value=secret style='-webkit-text-security:disc'>")
    assert line_with(reply, "Pin").endswith("(filled, not shown)")


def test_escape_is_offered_while_a_modal_is_open(browser, visit):
    reply = visit("<button>Behind</button><dialog id=d>Hi</dialog><script>d.showModal()</script>")
    browser.click(index_of(reply, "Press Escape"))
    assert described(after := browser.extract()) == ['<button> "Behind"']
    assert not lines_with(after, "Press Escape")


def test_a_menu_item_with_a_submenu_can_be_hovered_over(browser, visit):
    reply = visit("""<ul role=menu onmouseover="more.hidden = false"><li style="cursor:pointer">
        <div role=menuitem aria-haspopup=true>File</div><p id=more hidden>Recent</ul>""")
    assert not lines_with(reply, "<li>")
    browser.click(index_of(reply, "role=menuitem", "hover"))
    assert "Recent" in browser.extract()


def test_buttons_labelled_by_chromium_or_a_style_sheet_have_names(visit):
    reply = visit("""<style>button::before {content:"Shut"}</style><button></button>
        <input type=submit><a href=/ aria-current=page>Home</a>""")
    assert described(reply) == ['<button> "Shut"', '<input> submit "Submit"', '<a> "Home" current']
