// Tables and ARIA grids: which column each cell stands in, whatever the order of their nodes.

const CELLS = "td, th, [role=cell], [role=gridcell], [role=columnheader], [role=rowheader]";
const MOST_COLUMNS = 200;

const isTable = memoized((element) => element.localName === "table" ||
  /^(table|grid|treegrid)$/.test(roleOf(element)) || styleOf(element).display === "table");
const isRow = memoized((element) => element.localName === "tr" || roleOf(element) === "row" ||
  styleOf(element).display === "table-row");
const isCell = (element) => styleOf(element).display === "table-cell" || element.matches(CELLS);
const tableOf = memoized((element) => {
  const parent = parentOf(element);
  return !parent || isTable(parent) ? parent : tableOf(parent);
});
const numberIn = (element, attribute) => Math.max(parseInt(element.getAttribute(attribute)) || 0, 0);

/** Tables that only lay a page out read better as plain blocks. */
const isDataTable = memoized((table) => {
  if (/^(presentation|none)$/.test(roleOf(table))) return false;
  if (/^(table|grid|treegrid)$/.test(roleOf(table))) return true;
  return !table.querySelector(table.querySelector("th") ? "table" : "table, ul, ol, h1, h2, h3");
});

/** The descendants that pass the test, outside of one another and of inner tables. */
function partsOf(parent, test, found = []) {
  for (const child of childrenOf(parent)) {
    if (!(child instanceof Element)) continue;
    if (test(child)) found.push(child);
    else if (!isTable(child) && !hidesSubtree(child)) partsOf(child, test, found);
  }
  return found;
}

const cellsOf = memoized((row) =>
  partsOf(row, isCell).filter((cell) => styleOf(cell).display !== "none"));

/** The rows of a table that numbers them, in order, each with its nodes: pinned columns split it. */
const numberedRows = memoized((table) => {
  if (!table.querySelector("[aria-rowindex]")) return null;
  const nodes = partsOf(table, isRow).filter((row) => !hidesSubtree(row));
  const rows = new Map();
  let position = 0;
  for (const row of nodes) {
    const given = [row, ...cellsOf(row).slice(0, 1)].map((node) => numberIn(node, "aria-rowindex"));
    // A row with no number stays behind the one before it.
    position = given.find(Boolean) ?? position + 1 / (nodes.length + 1);
    const parts = rows.get(position) ?? [];
    const isAnotherRow = parts.some((part) => parentOf(part) === parentOf(row));
    if (isAnotherRow) return null;
    rows.set(position, [...parts, row]);
  }
  const ordered = [...rows].sort(([a], [b]) => a - b).map(([, parts]) => parts);
  return new Map(ordered.flatMap((parts) => parts.map((part) => [part, parts])));
});

function partsOfRow(row) {
  const table = isRow(row) && tableOf(row);
  return (table && numberedRows(table)?.get(row)) || [row];
}

/** Puts a row's cells in their columns, around those that reach down into it from above. */
function placeCells(parts, above) {
  const places = above.filter(({ rows }) => rows > 1)
    .map((place) => ({ ...place, rows: place.rows - 1, isCarried: true }));
  const carried = [...places];
  const endOf = ({ column, columns }) => column + columns;
  let column = 0;
  for (const cell of parts.flatMap((part) => cellsOf(part))) {
    const holder = () => carried.find((place) => place.column <= column && column < endOf(place));
    while (holder()) column = endOf(holder());
    if (!cell.hasAttributes()) {
      places.push({ cell, column: column++, columns: 1, rows: 1 });
      continue;
    }
    column = (numberIn(cell, "aria-colindex") || column + 1) - 1;
    const columns = Math.min(numberIn(cell, "aria-colspan") || cell.colSpan || 1, MOST_COLUMNS);
    const rows = numberIn(cell, "aria-rowspan") || (cell.rowSpan ?? 1) || Infinity;
    places.push({ cell, column, columns, rows });
    column += columns;
  }
  return places.sort((a, b) => a.column - b.column);
}

/** The places of every row, for a table in which rows depend on those above them. */
const spannedLayout = memoized((table) => {
  const spans = ["[rowspan]:not([rowspan='1'])", "[aria-rowspan]"];
  if (!spans.some((selector) => table.querySelector(selector))) return null;
  const rows = numberedRows(table)?.values() ??
    partsOf(table, isRow).filter((row) => styleOf(row).display !== "none").map((row) => [row]);
  const layout = new Map();
  let above = [];
  let section = null;
  for (const parts of new Set(rows)) {
    if (parts[0].localName === "tr" && parts[0].parentNode !== section) above = [];
    section = parts[0].parentNode;
    above = placeCells(parts, above);
    for (const part of parts) layout.set(part, above);
  }
  return layout;
});

/** The columns that are there: a wide grid draws only those in view. Null if all are. */
const drawnColumns = memoized((table) => {
  if (!numberedRows(table) || !table.querySelector("[aria-colindex]")) return null;
  const places = [...new Set(numberedRows(table).values())].flatMap(([row]) => placesIn(row));
  return [...new Set(places.map(({ column }) => column))].sort((a, b) => a - b);
});

const placesIn = memoized((row) =>
  spannedLayout(tableOf(row))?.get(row) ?? placeCells(partsOfRow(row), []));

/** A row's places, with null for each column in which no cell starts. */
function slotsOf(row) {
  const drawn = drawnColumns(tableOf(row));
  const rank = (column) => drawn?.findLastIndex((other) => other < column) + 1 || (drawn ? 0 : column);
  const slots = [];
  const padTo = (column) => {
    while (slots.length < Math.min(rank(column), MOST_COLUMNS)) slots.push(null);
  };
  for (const place of placesIn(row)) {
    padTo(place.column);
    slots.push(place);
    padTo(place.column + place.columns);
  }
  if (drawn) padTo(Infinity);
  return slots;
}

function isHeaderRow(row) {
  const last = placesIn(row).at(-1)?.cell;
  return parentOf(row).localName === "thead" || Boolean(last?.matches("th, [role=columnheader]"));
}

/** A row with all that belongs to it: its other parts, and cells that span into it. */
const wholeRow = memoized((row) => {
  const spans = row instanceof Element && isRow(row) && tableOf(row) && spannedLayout(tableOf(row));
  const carried = (spans && spans.get(row)?.filter(({ isCarried }) => isCarried)) || [];
  return [...carried.map(({ cell }) => cell), ...partsOfRow(row)];
});

const headersOf = memoized((table) =>
  [...table.querySelectorAll("thead th, [role=columnheader], tr:first-child > th:not(:has(~ td))")]
    .slice(0, 2 * MOST_COLUMNS).map(placeOf).filter(Boolean));

function placeOf(cell) {
  const row = ancestorsOf(cell).find(isRow);
  return row && tableOf(row) && placesIn(row).find((place) => place.cell === cell);
}

/** The heading over a cell, or else the number of its column. */
function columnName(cell) {
  const place = placeOf(cell);
  if (!place) return "";
  const header = headersOf(tableOf(cell))
    .findLast(({ column, columns }) => column <= place.column && place.column < column + columns);
  return (header && (visibleText(header.cell, 40) || header.cell.ariaLabel)) || `${place.column + 1}`;
}

/** A grid's cells, unlike a table's, are there to be selected, edited or sorted by. */
const isGridCell = memoized((element) =>
  /grid$/.test(roleOf(tableOf(element) ?? element)) && element.matches(CELLS));
const isBodyCell = (element) =>
  isGridCell(element) && !element.matches("[role=columnheader], thead th");
