// Tables and ARIA grids: which column each cell stands in, whatever the order of their nodes.

const TABLES = "table, [role=table], [role=grid], [role=treegrid]";
const CELLS = "td, th, [role=cell], [role=gridcell], [role=columnheader], [role=rowheader]";
const MOST_COLUMNS = 200;

const isRow = (element) => element.localName === "tr" || roleOf(element) === "row";
const tableOf = (element) => ancestorsOf(element).find((node) => node.matches(TABLES));
const numberIn = (element, attribute) => Math.max(parseInt(element.getAttribute(attribute)) || 0, 0);

/** The shown descendants that pass the test, outside of one another and of inner tables. */
function partsOf(parent, test, found = []) {
  for (const child of childrenOf(parent)) {
    if (!(child instanceof Element)) continue;
    if (test(child)) found.push(child);
    else if (!child.matches(TABLES) && !hidesSubtree(child)) partsOf(child, test, found);
  }
  return found;
}

/** Each row with the nodes that it is made of: a grid with pinned columns splits its rows. */
const rowsOf = memoized((table) => {
  const nodes = partsOf(table, isRow);
  const position = (row) => numberIn(row, "aria-rowindex");
  const rows = [...Map.groupBy(nodes, (row) => position(row) || row).values()];
  if (nodes.every((row) => position(row) || !row.childElementCount)) {
    rows.sort(([a], [b]) => position(a) - position(b));
  }
  return rows;
});

const splitRowsOf = memoized((table) =>
  new Map(rowsOf(table).flatMap((parts) => parts.map((part) => [part, parts]))));

function partsOfRow(row) {
  const table = row.hasAttribute("aria-rowindex") && tableOf(row);
  return (table && splitRowsOf(table).get(row)) || [row];
}
