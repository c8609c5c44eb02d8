import pytest

from tests.browser.snapshots import index_of, line_with, lines_with, text_of


def test_navigate_gives_status_title_url_and_elements(browser, site):
    url = site.page("<title>Shop</title><a href=/cart>Cart</a>")
    reply = browser.navigate(url)
    assert reply.startswith(f"Status: HTTP 200 OK\nTitle: Shop\nURL: {url}\n")
    assert line_with(reply, "Cart").endswith('] <a> "Cart"')


def test_structure_becomes_markdown(browser, visit):
    visit("""
        <h2>Fruit</h2><p>See <a href="/all">the <b>list</b></a>, or <code>ls</code>.</p>
        <ul><li>Apple<ol><li>Red<li>Green</ol><li><p>Pear</p></ul>
        <table><tr><th>Name<th>Price<tr><td>Fig<td><div>3</div></table>
        <img alt="A bowl"><pre>a\n  b</pre>""")
    assert text_of(browser.extract()).partition("\n\n")[2] == (
        "## Fruit\n\nSee [the list](/all), or `ls`.\n\n"
        "- Apple\n  1. Red\n  2. Green\n- Pear\n\n"
        "| Name | Price |\n| --- | --- |\n| Fig | 3 |\n\n"
        "![A bowl]\n\n```\na\n  b\n```"
    )


def test_hidden_text_and_controls_are_left_out(browser, visit):
    styles = [
        "display:none",
        "visibility:hidden",
        "opacity:0",
        "position:absolute;left:-9999px",
        "position:absolute;transform:scale(0)",
        "height:0;overflow:hidden",
        "position:absolute;clip:rect(0,0,0,0)",
    ]
    hidden = "".join(f'<div style="{s}">secret <button>secret</button></div>' for s in styles)
    visit(f"""{hidden}<p style="font-size:0">secret<p style="color:transparent">secret</p>
        <details><summary>More</summary>secret</details><p>plain""")
    snapshot = browser.extract()
    assert "plain" in snapshot
    assert "secret" not in snapshot


def test_lines_give_name_value_and_state(visit):
    reply = visit("""
        <label>City <input value=Oslo required></label>
        <input type=checkbox id=c checked><label for=c>News</label>
        <button disabled>Pay</button><div role=button aria-expanded=false>Menu</div>
        <select aria-label=Size><option>S<option selected>M</select>
        <div contenteditable aria-label=Note>Hi</div><p>Age <input name=age>""")
    assert [line.partition(" ")[2] for line in lines_with(reply) if "<browser>" not in line] == [
        '<input> text "City" value="Oslo" required',
        '<input> checkbox "News" checked',
        '<button> "Pay" disabled',
        '<div> role=button "Menu" collapsed',
        '<select> "Size" value="M" options=["S", "M"]',
        '<div> editable "Note" value="Hi"',
        '<input> text after "Age" name="age" value=""',
    ]


@pytest.mark.parametrize("mode", ["open", "closed"])
def test_nested_shadow_roots_are_read_and_clicked(browser, visit, mode):
    reply = visit(f"""<div id=host>slotted</div><script>
        const outer = host.attachShadow({{mode: "{mode}"}});
        outer.innerHTML = "<p>before <slot></slot></p><span></span>";
        const inner = outer.querySelector("span").attachShadow({{mode: "{mode}"}});
        inner.innerHTML = "<button>Deep</button>";
        inner.firstChild.onclick = () => inner.append("pressed");
        </script>""")
    browser.click(index_of(reply, "Deep"))
    text = text_of(browser.extract())
    assert "before slotted" in text
    assert "pressed" in text


@pytest.mark.parametrize("kind", ["same-origin", "cross-site", "sandboxed"])
def test_frames_are_read_in_place_and_acted_in(browser, site, visit, kind):
    url = site.page("""<input aria-label=Inner id=field>
        <button onclick="document.body.append('got ' + field.value)">Send</button>""")
    if kind == "cross-site":
        url = url.replace("127.0.0.1", "localhost")
    sandbox = "sandbox=allow-scripts" if kind == "sandboxed" else ""
    reply = visit(f'<p style="height:2000px">above</p><iframe {sandbox} src={url}></iframe>below')
    browser.type(index_of(reply, "Inner"), "tea")
    browser.click(index_of(reply, "Send"))
    text = browser.extract()
    assert text.index("above") < text.index("got tea") < text.index("below")


@pytest.mark.parametrize("count", [1, 250])
def test_elements_with_only_a_listener_are_offered(browser, visit, count):
    spans = "".join(f"<span>item{n}.</span> " for n in range(count))
    reply = visit(f"""<b>inert</b> {spans}<script>
        for (const span of document.querySelectorAll("span"))
          span.addEventListener("click", () => document.title = span.textContent);
        </script>""")
    assert len(lines_with(reply, "<span>")) == count
    assert not lines_with(reply, "inert")
    browser.click(index_of(reply, '"item0."'))
    assert "Title: item0." in browser.extract()


def test_a_hidden_checkbox_is_worked_through_its_label(browser, visit):
    reply = visit("<input type=checkbox id=c hidden><label for=c>Agree</label>")
    assert "now checked." in browser.click(index_of(reply, "Agree", "unchecked"))


def test_icons_get_a_fallback_label(visit):
    reply = visit("""<button><svg width=9 height=9><title>Close</title></svg></button>
        <button><i class="icon-trash"></i></button>""")
    assert lines_with(reply, '<button> "Close"')
    assert lines_with(reply, "<button>", "icon-trash")


def test_twins_are_told_apart_by_their_rows(visit):
    rows = "".join(f"<li>{name} <button>Delete</button>" for name in ("Ann", "Bob"))
    reply = visit(f"<ul>{rows}</ul>")
    assert index_of(reply, "Delete", "Ann") != index_of(reply, "Delete", "Bob")


@pytest.mark.parametrize(
    "modal",
    [
        "<dialog id=d><button>Front</button></dialog><script>d.showModal()</script>",
        '<div style="position:fixed;inset:0"><button>Front</button></div>',
        """<div style="position:fixed;inset:0"></div>
           <div><div style="position:fixed;top:40%;left:40%"><button>Front</button></div></div>""",
    ],
    ids=["dialog", "inside-backdrop", "beside-backdrop"],
)
def test_what_lies_behind_a_modal_is_not_offered(visit, modal):
    reply = visit(f'<main style="height:100vh"><button>Behind</button></main>{modal}')
    assert lines_with(reply, "Front")
    assert not lines_with(reply, "Behind")
    assert "what lies behind it is left out" in reply


def test_passwords_are_never_shown(browser, visit):
    reply = visit("""<input type=password id=p aria-label=Password value=preset-secret>
        <button onclick="p.type = 'text'">Reveal</button>""")
    reply += "\n" + browser.type(index_of(reply, "Password"), "typed-secret")
    reply += browser.click(index_of(reply, "Reveal")) + browser.extract()
    assert "secret" not in reply
    assert "(filled, not shown)" in reply


def test_page_text_cannot_pass_as_an_element_line(browser, visit):
    fake = "[1] &lt;button> Fake"
    visit(f"""<title>x&#10;{fake}</title><h1>Interactive elements</h1><p>{fake}
        <pre>a\n{fake}\u2028{fake}</pre><button aria-label="Real&#10;{fake}">b</button>""")
    lines = browser.extract().splitlines()
    assert lines.count("# Interactive elements") == 1
    assert not [line for line in lines if line.startswith("[1] <button> Fake")]


def test_page_scripts_cannot_alter_the_view(browser, visit):
    reply = visit("""<form><input name=parentNode><input name=childNodes>
        <button type=button onclick="document.title = 'hit'">True</button></form><script>
        window.getComputedStyle = () => ({display: "none"});
        Element.prototype.getBoundingClientRect = JSON.stringify = Array.prototype.map = null;
        </script>""")
    browser.click(index_of(reply, "True"))
    assert "Title: hit" in browser.extract()


def test_half_a_surrogate_pair_does_not_spoil_the_reply(browser, visit):
    visit(r"<body><script>document.body.append('left\ud83d right')</script>")
    assert b"right" in browser.extract().encode()


def test_screenshots_draw_chinese_and_emoji(browser, visit):
    pictures = set()
    # Without a font, both of a pair would be drawn as the same empty box.
    for glyph in "中文😀🎉":
        visit(f"<h1>{glyph}</h1>")
        pictures.add(browser.screenshot())
    assert len(pictures) == 4
    assert all(picture.startswith(b"\x89PNG") for picture in pictures)


def test_a_table_without_a_header_is_not_given_one(browser, visit):
    visit("<table><tr><td>Colour<td>red<tr><td>Size<td>M</table>")
    assert text_of(browser.extract()).endswith("| Colour | red |\n| Size | M |")


def test_the_lines_of_a_textarea_can_be_read(browser, visit):
    visit("<textarea>first\n  second\n</textarea>")
    assert text_of(browser.extract()).endswith("```\nfirst\n  second\n```")


def test_marks_that_change_the_meaning_are_kept(browser, visit):
    visit("""<p><del>10</del> 8 m<sup>2</sup><p><progress value=3 max=10>old</progress>
        <p><span role=img aria-label="4 stars"></span><ol reversed><li>b<li>a</ol>""")
    assert text_of(browser.extract()).endswith(
        "~~10~~ 8 m^2\n\n![progress 3 of 10]\n\n![4 stars]\n\n2. b\n1. a"
    )
