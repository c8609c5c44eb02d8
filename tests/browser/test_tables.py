"""Tables and grids keep their columns, however their nodes are laid out."""

import re

from tests.browser.snapshots import all_parts, index_of, lines_with, text_of


def test_cells_stay_in_their_columns(browser, visit):
    visit("""<table><tr><th>Team<th colspan=2>Who<th>Do
        <tr><td rowspan=2>Red<td>Ann<td><td><button>Drop</button>
        <tr><td>Bob<td style="visibility:hidden">x<td><button>Drop</button></table>
        <div style="display:table"><div style="display:table-row">
        <i style="display:table-cell"></i><i style="display:table-cell">styled</i></div></div>
        <canvas><table role=grid><tr><th>Drawn<th>Too<tr><td>1<td>2</table></canvas>""")
    snapshot = browser.extract()
    assert text_of(snapshot).partition("\n\n")[2] == (
        "| Team | Who | | Do |\n| --- | --- | --- | --- |\n"
        "| Red | Ann | | Drop |\n| Red | Bob | | Drop |\n\n"
        "| | styled |\n\n"
        "| Drawn | Too |\n| --- | --- |\n| 1 | 2 |"
    )
    assert lines_with(snapshot, '"Drop" in "Red Bob"')
    assert not lines_with(snapshot, "Drawn")


def grid(rows):
    """Pinned and scrolling columns in boxes of their own, with the rows in reverse."""

    def part(columns):
        return "".join(
            f"<div role=row aria-rowindex={number} style='display:flex'>"
            + "".join(
                f"<div role={'gridcell' if number > 1 else 'columnheader'} aria-colindex={column}"
                f" style='width:99px;height:20px'>{cells[column]}</div>"
                for column in columns
                if column in cells
            )
            + "</div>"
            for number, cells in reversed(list(enumerate(rows, 1)))
        )

    return f"""<div role=grid onclick="event.target.innerText = 'hit'">
        <div role=rowgroup>{part([31, 30])}</div><div role=rowgroup>{part([1])}</div></div>"""


HEADER = {1: "Name", 30: "Age", 31: "City"}


def test_a_split_and_shuffled_grid_reads_as_a_table_and_its_cells_are_clicked(browser, visit):
    reply = visit(grid([HEADER, {1: "Ann", 30: "", 31: "Oslo"}, {1: "Bob", 31: "Rome"}]))
    browser.click(index_of(reply, 'role=gridcell "" column="Age" in "Oslo Ann"'))
    assert text_of(browser.extract()).endswith(
        "| Name | Age | City |\n| --- | --- | --- |\n| Ann | hit | Oslo |\n| Bob | | Rome |"
    )


def test_a_long_grid_loses_no_row_between_its_parts(browser, visit):
    visit(grid([HEADER, *({1: f"n{n}", 30: f"a{n}", 31: f"c{n}"} for n in range(150))]) + "End")
    parts = all_parts(browser)
    text = "\n".join(map(text_of, parts))
    assert len(parts) > 1
    assert re.findall(r"\| n(\d+) \| a\1 \| c\1 \|", text) == [str(n) for n in range(150)]
    assert text.endswith("End")


def test_a_tables_head_and_foot_are_read_where_they_are_drawn(browser, visit):
    visit("""<table><tfoot><tr><td>Sum<td>9</tfoot><tbody><tr><td>Tea<td>9</tbody>
        <thead><tr><th>Item<th>Cost</thead></table>""")
    assert text_of(browser.extract()).endswith(
        "| Item | Cost |\n| --- | --- |\n| Tea | 9 |\n| Sum | 9 |"
    )
