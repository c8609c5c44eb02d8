"""Pages built from npm's libraries. Their Save button sends the library's state to the server."""

import pytest

from tests.apps.reader import saved
from tests.browser.snapshots import lines_with

# An editor would close these tags, brackets and quotes, and indent these lines, if they were keys.
MARKUP = '<ul class="a">\n  <li>(one)</li>\n\n</ul>\n<p>Hi <b>there</b></p>'


def test_ant_design_removes_a_row_and_fills_a_form(open_page, workspace):
    page = open_page("antd.jsx")
    page.read("| Sales | Bob | Remove |")
    page.click('"Remove"', "Bob")
    page.click('"OK"')

    page.click('"Hire"')
    page.type('"Name"', text="Di")
    assert not lines_with(page.extract(), '"Remove"')
    page.click("combobox", '"Team"')
    page.click('> "Support"')
    page.click("combobox", '"Desk"')
    page.scroll_to('"Desk 42"')
    page.click('> "Desk 42"')
    page.type('"Start"', text="2031-04-15")
    page.click("switch", '"Remote"')
    assert "Di was hired" in page.click('"OK"')
    page.click('"Save"')

    assert saved(workspace) == [
        {"name": "Ann", "team": "Sales"},
        {"name": "Cy", "team": "Sales"},
        {"name": "Di", "team": "Support", "desk": "Desk 42", "start": "2031-04-15", "remote": True},
    ]


def test_mui_drops_the_listed_guests_and_books(open_page, workspace):
    page = open_page("mui.jsx")
    bob = page.find('"Drop Bob"')
    page.click('"Drop Ann"')
    with pytest.raises(OSError, match="Extract again"):
        page.call("click", bob)  # React has given its node to Cy
    page.click('"Drop Bob"')

    page.click("combobox", "Room")
    page.click("option", '"Garden"')
    page.type("combobox", '"City"', text="Li")
    page.click("option", '"Lisbon"')
    page.type('"Volume"', text="70")
    page.click('"Catering"')
    page.click('"Book"')
    assert "Booking 4711 is made" in page.click('"Confirm"')
    page.click('"Save"')

    party = {"guests": ["Cy"], "room": "Garden", "city": "Lisbon", "volume": 70}
    assert saved(workspace) == party | {"catering": True, "booked": True}


def test_ag_grid_sorts_scrolls_and_edits_cells(open_page, workspace):
    page = open_page("ag_grid.js")
    page.read("| Part 2 | | 102 |")
    page.click('columnheader "Stock"')
    page.click('columnheader "Stock"')
    page.read("| Part 60 | | 160 |")
    page.scroll_to("| Part 7 | | 107 |")
    page.type('gridcell "107"', text="250", submit=True)
    page.type('column="Note"', '"Part 8 ', text="Reorder", submit=True)
    page.click('"Save"')

    rows = [{"part": f"Part {n}", "note": "", "stock": 100 + n} for n in range(1, 61)]
    rows[6]["stock"], rows[7]["note"] = 250, "Reorder"
    assert saved(workspace) == {"rows": rows, "sorts": [None, None, "desc"]}


@pytest.mark.parametrize("editor", ["monaco", "codemirror5", "codemirror6"])
def test_a_code_editor_is_read_to_its_end_and_rewritten(open_page, workspace, editor):
    page = open_page(f"{editor}.js")
    page.read("const line1 = 1;")
    page.scroll_to("const line60 = 60;")
    reply = page.type("edit", text=MARKUP)
    page.click('"Save"')

    assert saved(workspace) == MARKUP
    assert "differs" not in reply


def test_quill_takes_text_and_a_format(open_page, workspace):
    page = open_page("quill.js")
    page.type("An old draft", text="Shopping\nMilk & <eggs>")
    page.click("list: bullet")
    page.click('"Save"')

    assert saved(workspace) == [
        {"insert": "Shopping\nMilk & <eggs>"},
        {"insert": "\n", "attributes": {"list": "bullet"}},
    ]


def test_sortablejs_moves_cards_within_and_between_lists(open_page, workspace):
    page = open_page("sortable.js")
    page.type("drag", '"Ship"', text=str(page.find("drag", "Design")))
    page.type("drag", "Build", text=str(page.find("drag", "Research")))
    page.click('"Save"')

    planned, finished = saved(workspace)
    assert planned == ["Ship", "Design", "Test"]
    assert sorted(finished) == ["Build", "Research"]
