"""Fields that a component library builds out of several elements."""

import pytest

from tests.browser.snapshots import index_of, line_with, lines_with

GRID = """
<div role=grid>
  <div role=row><span role=columnheader>Part</span> <span role=columnheader>Stock</span></div>
  <div role=row><span role=gridcell>Bolts</span> <span role=gridcell id=stock>12</span></div>
</div>
<script>
  stock.ondblclick = () => {
    stock.innerHTML = `<input value=${stock.textContent}>`;
    stock.firstChild.focus();
    stock.onkeydown = ({ key, target }) => {
      if (key === "Enter") stock.textContent = `${target.value} left`;
    };
  };
</script>
"""
DRESSED = """
<label id=crates>Crates</label>
<div style="width: 200px; height: 30px; cursor: pointer; position: relative">10
  <input type=range id=slider value=10 aria-label=Crates aria-labelledby="slider crates"
    style="position: absolute; clip-path: inset(50%); width: 1px; height: 1px">
</div>
<div style="width: 200px; cursor: pointer; position: relative">
  <span style="position: absolute">Sales</span>
  <input role=combobox aria-label=Team readonly style="width: 190px; opacity: 0">
</div>
<div onmousedown="event.preventDefault()">
  <div style="cursor: pointer">North</div><div style="cursor: pointer">South</div>
</div>
<div id=root>A framework draws here</div>
<script>
  for (const type of ["mouseover", "animationiteration"]) root.addEventListener(type, () => {});
</script>
"""


def test_typing_into_a_grids_cell_opens_its_editor(browser, visit):
    page = visit(GRID)
    with pytest.raises(OSError, match="opened no field"):
        browser.type(index_of(page, 'gridcell "Bolts"'), "Nuts")

    assert 'now value="250"' in browser.type(index_of(page, '"Stock" in'), "250", submit=True)
    assert "| Bolts | 250 left |" in browser.extract()


def test_what_dresses_a_field_is_not_listed_beside_it(visit):
    page = visit(DRESSED)

    assert 'range "Crates" value="10"' in line_with(page, "Crates")
    assert 'combobox "Team" shows="Sales"' in line_with(page, "Sales")
    assert [line_with(page, name) for name in ("North", "South")] == lines_with(page, "<div>")
