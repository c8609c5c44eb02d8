"""Each control is listed once, by its name, and no two choices read alike."""

import pytest

from tests.browser.snapshots import index_of, lines_with


def described(reply):
    return [line.partition(" ")[2] for line in lines_with(reply) if "<browser>" not in line]


def test_choices_that_differ_read_differently(browser, visit):
    long = "word " * 30
    reply = visit(f"""<button>{long}red</button><button>{long}blue</button>
        <p><button style="white-space:pre">a b</button><button style="white-space:pre">a  b</button>
        <select><optgroup label=Ohio><option>Dover</optgroup><optgroup label=Kent><option>Dover
        </optgroup><option>{long}one<option>{long}two</select>""")
    assert index_of(reply, 'red"') != index_of(reply, 'blue"')
    assert index_of(reply, '"a b"') != index_of(reply, '"a  b"')
    select = index_of(reply, '"Dover (Ohio)", "Dover (Kent)"', 'one"', 'two"')
    with pytest.raises(OSError, match="several options"):
        browser.type(select, "Dover")
    assert 'value="Dover (Kent)"' in browser.type(select, "Dover (Kent)")


def test_a_control_is_listed_once_by_the_name_that_is_spoken(browser, visit):
    reply = visit("""<div onclick=0><span role=button id=host aria-label=Save></span></div>
        <div onclick=0 style="cursor:pointer"><b role=button>Run</b></div>
        <button><i aria-hidden=true>delete_forever</i>
        <span style="position:absolute;clip:rect(0,0,0,0)">Remove</span></button>
        <a href=/><svg aria-label=Home width=9 height=9></svg> page</a>
        <div role=toolbar onclick=0>Tools</div>
        <div onclick=0><label for=size>Size</label><input id=size></div>
        <div role=combobox aria-label=Room>Hall</div>
        <input aria-hidden=true tabindex=-1 style="opacity:0;pointer-events:none">
        <span id=label hidden>Search</span><input aria-labelledby=label><script>
        host.attachShadow({mode: "open"}).innerHTML = "<button>S</button>";
        host.shadowRoot.firstChild.onclick = () => document.title = "hit"</script>""")
    assert described(reply) == [
        '<span> role=button "Save"',
        '<b> role=button "Run"',
        '<button> "Remove"',
        '<a> "Home page"',
        '<input> text "Size" value=""',
        '<div> role=combobox "Room" value="Hall"',
        '<input> text "Search" value=""',
    ]
    browser.click(index_of(reply, "Save"))
    assert "Title: hit" in browser.extract()


FRONT = """<div role=dialog style="position:fixed;inset:30%;z-index:2;pointer-events:auto">
    <button>Front</button></div>"""


@pytest.mark.parametrize(
    "page",
    [
        f"""<main style="height:99vh"><button>Behind</button>{FRONT}</main>
            <div style="position:fixed;inset:0"></div>""",
        f"""<button>Behind</button>{FRONT}
            <div style="position:absolute;inset:0;background:#0008"></div>""",
        f'<body style="pointer-events:none"><button>Behind</button>{FRONT}',
    ],
    ids=["dialog-among-the-covered", "absolute-backdrop", "no-backdrop"],
)
def test_only_the_front_of_a_modal_is_listed(visit, page):
    assert described(visit(page)) == ['<button> "Front"']
