// Walks the page from a bookmark until a budget is spent, so a long page costs no more than a
// short one. Text and element lines come from the same walk and so stay in step.

// With less than this left, a part ends at the next block rather than inside one.
const PREFERRED_BREAK = 1200;

const bookmarks = [];

function bookmark(node, offset = 0, after = false) {
  return bookmarks.push({ node: new WeakRef(node), offset, after }) - 1;
}

class Reader {
  markdown = new Markdown();
  listing = new Listing();
  stop = null;
  skippedCovered = false;
  controlDepth = 0;
  /** Rows and cells that are read in their table's order, not where their nodes are. */
  placed = new Set();
  ruledTables = new Set();

  constructor(start, budget) {
    this.start = start;
    this.budget = budget;
    this.pathToStart = start && new Set(lineage(start.node.deref()));
    this.cover = findCover();
    const layers = this.cover ? layersOver(this.cover) : [];
    this.inFront = new Set(layers);
    this.aroundFront = new Set(layers.flatMap((layer) => lineage(layer).slice(1)));
    this.revealSelector = hoverRevealSelector();
    this.fragmentTarget = document.querySelector(":target");
  }

  get room() {
    return this.budget - this.markdown.size - this.listing.size;
  }

  visit(node, parent) {
    let offset = 0;
    if (this.pathToStart) {
      if (!this.pathToStart.has(node)) return;
      if (node === this.start.node.deref()) {
        this.pathToStart = null;
        if (this.start.after) return;
        offset = this.start.offset;
      }
    }
    if (node instanceof Element) this.visitElement(node, offset);
    else if (node instanceof Text && paintsText(parent)) this.visitText(node, offset, parent);
  }

  visitText(node, offset, parent) {
    const style = styleOf(parent).computed;
    let text = (node.data ?? node.value).slice(offset);
    const keepsLines = style.whiteSpaceCollapse !== "collapse";
    if (text.trim() && text.length + text.split("\n").length > this.room) {
      let end = Math.max(this.room, 0);
      // A line break costs two: see Markdown.size.
      if (text.slice(0, end).includes("\n")) end = Math.floor(end / 2);
      const wordEnd = text.slice(0, end).search(/\s\S{0,80}$/);
      if (wordEnd >= 0) end = wordEnd + 1;
      else if (end && /[\udc00-\udfff]/.test(text[end] ?? "")) end--;
      text = text.slice(0, end);
      this.stop = { next: bookmark(node, offset + end) };
    }
    if (style.webkitTextSecurity !== "none") text = text.replace(/\S/g, "•");
    if (this.markdown.isInRow) text = text.replaceAll("|", "¦");
    if (keepsLines && text) this.markdown.verbatim(text.slice(0, Math.max(this.room, 0)));
    else this.markdown.flow(text);
  }

  visitElement(element, offset) {
    const faced = !this.pathToStart && facedField(element);
    if (faced) this.listing.addControl(faced);
    if (hidesSubtree(element)) return;
    const style = styleOf(element);
    // The ancestors of the starting point were listed in an earlier part.
    const isNew = !this.pathToStart;
    const startsBlock = !this.markdown.inlineDepth &&
      (/^(block|list-item|table-row)$/.test(style.display) || roleOf(element) === "row");
    if (isNew && this.room < (startsBlock ? PREFERRED_BREAK : 0)) {
      this.stop = { next: bookmark(element) };
      return;
    }
    if (element === this.fragmentTarget) this.fragmentTarget = null;

    const isVisible = isNew && style.visibility === "visible";
    const isControl = isVisible && this.list(element, style);
    if (isVisible) gesturesOf(element).forEach((gesture) => this.listing.addGesture(element, gesture));
    if (isVisible && holdsDocument(element)) {
      if (!element.clientWidth || !element.clientHeight) return;
      this.stop = { next: bookmark(element, 0, true), frame: register(element) };
      return;
    }
    const picture = isVisible && describePicture(element);
    if (picture) this.markdown.write(`![${clip(picture, 300)}]`);
    if (isVisible && element.localName === "img" && element.useMap) {
      areasOf(element).filter(isActiveArea).forEach((area) => this.listing.addControl(area));
    }
    if (isVisible && element.localName === "textarea" && outgrowsItsLine(element)) {
      const writeValue = () => this.visitText(element, offset, element);
      return this.markdown.fenced(writeValue);
    }
    // What a canvas draws cannot be read, but its fallback content says the same.
    if (OPAQUE.has(element.localName) && element.localName !== "canvas") {
      return this.markdown.separate(SPACE);
    }

    this.controlDepth += isControl;
    this.markdown.element(element, style, () => this.visitContent(element));
    this.controlDepth -= isControl;
  }

  visitContent(element) {
    const isTabular = (table) => table && !this.markdown.inlineDepth && isDataTable(table);
    const rows = isTable(element) && isTabular(element) && numberedRows(element);
    if (rows) {
      for (const part of rows.keys()) this.placed.add(part);
      this.visitChildren(element);
      for (const parts of new Set(rows.values())) {
        const resumesHere = parts.some((part) => this.pathToStart?.has(part));
        if (resumesHere && parts[0] !== this.start.node.deref()) this.pathToStart.add(parts[0]);
        if (!this.stop) this.visit(parts[0], element);
      }
    } else if (isRow(element) && isTabular(tableOf(element)) && placesIn(element).length) {
      this.visitRow(element);
    } else this.visitChildren(element);
  }

  visitRow(row) {
    const table = tableOf(row);
    const slots = slotsOf(row);
    const isHeader = !this.ruledTables.has(table) && isHeaderRow(row);
    this.ruledTables.add(table);
    this.markdown.row(slots.map((place) => () => {
      if (!place) return;
      this.placed.add(place.cell);
      if (this.stop) return;
      if (place.isCarried) this.markdown.flow(visibleText(place.cell, 100).replaceAll("|", "¦"));
      else this.visit(place.cell, row);
    }), isHeader);
    for (const part of partsOfRow(row)) if (!this.stop) this.visitChildren(part);
  }

  visitChildren(element) {
    const surroundsFront = this.aroundFront.has(element) && !this.inFront.has(element);
    for (const child of inDrawnOrder(childrenOf(element))) {
      if (this.placed.has(child)) continue;
      if (surroundsFront && !this.aroundFront.has(child) && !this.inFront.has(child)) {
        this.skippedCovered ||= child instanceof Element && isShown(child) &&
          (child.matches(NATIVE_CONTROLS) || Boolean(visibleText(child, 1)));
        continue;
      }
      this.visit(child, element);
      if (this.stop) return;
    }
  }

  /** Lists what can be done with the element. True if clicks inside it are its own. */
  list(element, style) {
    const isDeclared = isDeclaredControl(element) || (isGridCell(element) && !onlyWrapsControls(element));
    const isControl = isDeclared || (!this.controlDepth && looksClickable(element) && !dressesField(element));
    const field = element.localName === "label" && element.control;
    const standsInForField = Boolean(field) && !isShown(field);
    const hovers = opensOnHover(element, this.revealSelector);
    const scrolls = style.display !== "inline" && /auto|scroll/.test(style.computed.overflowY) &&
      !OPAQUE.has(element.localName) && element !== document.documentElement;
    if (!(isControl || standsInForField || hovers || scrolls)) return Boolean(field);
    if (element.closest("[inert], canvas *")) return false;

    if (isControl && hasArea(element)) this.listing.addControl(element);
    if (standsInForField) this.listing.addControl(field);
    if (hovers) this.listing.addGesture(element, "hover");
    if (scrolls) scrollDirections(element).forEach((way) => this.listing.addGesture(element, way));
    return Boolean(field) || element.matches("a[href], button, summary, [role=button]");
  }
}

/** An editor or a list that reuses its rows places each by `top`, wherever it is in the tree. */
function inDrawnOrder(nodes) {
  const isPlaced = (node) => node instanceof HTMLElement && node.style.top?.endsWith("px");
  if (nodes.length < 2 || !isPlaced(nodes[0]) || ![...nodes].every(isPlaced)) return nodes;
  return [...nodes].sort((a, b) => parseFloat(a.style.top) - parseFloat(b.style.top));
}

/** The words for something that is drawn rather than written. */
function describePicture(element) {
  const tag = element.localName;
  if (tag === "img") return oneLine(element.alt);
  if (tag === "meter" || (tag === "progress" && element.position >= 0)) {
    return `${tag} ${element.value} of ${element.max}`;
  }
  return (tag === "canvas" || roleOf(element) === "img") && oneLine(element.ariaLabel ?? "");
}

const holdsDocument = (element) =>
  /^i?frame$/.test(element.localName) || (element.localName === "object" && element.contentWindow);
const isActiveArea = (area) => area.hasAttribute("href") || clickListeners.has(area);
const outgrowsItsLine = (field) =>
  !isPassword(field) && (field.value.length > VALUE_CHARACTERS || field.value.trim().includes("\n"));

const hasArea = (element) =>
  element.matches("input") ||
  [element, ...element.children].some((node) => {
    const rect = node.getBoundingClientRect();
    return rect.width > 0 && rect.height > 0;
  });

/** Reads on from a bookmark, or from the top. Stops early at a frame, which has its own reader. */
const read = (from, budget) => withMemos(() => readFrom(from, budget));

function readFrom(from, budget) {
  const start = from === null ? null : bookmarks[from];
  if (start && !isOnPage(start.node.deref())) return null;
  const reader = new Reader(start, budget);
  if (document.documentElement) reader.visit(document.documentElement, null);
  if (reader.pathToStart) return null;

  const scroller = document.scrollingElement;
  const elements = reader.listing.lines();
  if (!reader.stop && !reader.skippedCovered && scroller) {
    if (scrollDirections(scroller).includes("down")) {
      const what = window === top ? "page" : "frame";
      const line = `<browser> Scroll the ${what} down, which may load more`;
      elements.push({ id: register(scroller), gesture: "down", line });
      reader.listing.size += line.length + LINE_OVERHEAD;
    }
  }
  return {
    text: reader.markdown.text,
    elements,
    size: budget - reader.room,
    next: reader.stop?.next ?? null,
    frame: reader.stop?.frame ?? null,
    covered: reader.skippedCovered,
    fragment: reader.stop && reader.fragmentTarget ? bookmark(reader.fragmentTarget) : null,
  };
}

const title = () => clip(oneLine(document.title), 200);
