// Collects the element lines of one part, and tells twins apart.

// Room on each line for its number, and for a twin's "#2".
const LINE_OVERHEAD = 18;
// A grid repeats its row on the line of each cell.
const contextCharacters = (element) => (isBodyCell(element) ? 30 : 80);
const GESTURE_HINTS = {
  hover: "(click to hover over it)",
  up: "(click to scroll it up)",
  down: "(click to scroll it down)",
  wheelUp: "(more above: click to scroll it up)",
  wheelDown: "(more below: click to scroll it down)",
  double: "(click to double-click it)",
  drag: "(to drag it, type the number or the text of where to drop it)",
  drop: "(a place to drop on)",
};

/** Whether an element and one inside it are, to a person, one control. */
function isSameControl(outer, inner) {
  const [outerName, innerName] = [outer, inner].map((element) => accessibleName(element));
  // A row's checkbox or menu button may bear the row's name, and does something else.
  if (isField(inner)) {
    return outerName === innerName && /^(combo|text|check|search)box$|^(radio|switch)$/.test(roleOf(outer));
  }
  const shown = visibleText(inner, NAME_CHARACTERS);
  if (shown) return shown === visibleText(outer, NAME_CHARACTERS) && !isField(outer);
  const [around, within] = [outer, inner].map((element) => element.getBoundingClientRect());
  return !visibleText(outer, 1) && (outerName === innerName || !outerName || !innerName) &&
    within.width > 0.6 * around.width && within.height > 0.6 * around.height;
}

class Listing {
  size = 0;
  /** By how much rows' texts may together outgrow the room that was reserved for them. */
  spare = 1000;
  entries = [];
  twins = new Map();
  listed = new Map();

  addControl(element) {
    if (this.listed.has(element) || isFormCarrier(element)) return;
    this.listed.set(element, null);
    const outer = this.listed.get(ancestorsOf(element).find((node) => this.listed.get(node)));
    if (outer && isSameControl(outer.element, element)) {
      // The line that says more stays, and the click goes to the inner one.
      const isDeclared = isDeclaredControl(outer.element) || isGridCell(outer.element);
      if (isDeclared && !isField(element)) {
        proxies.set(outer.element, element);
        const more = stateOf(element).split(" ").filter((word) => !outer.state.includes(word));
        outer.state = [outer.state, ...more].filter(Boolean).join(" ");
        return;
      }
      this.remove(outer);
    }
    proxies.delete(element);
    this.listed.set(element, this.add(element, "click", identify(element), stateOf(element)));
  }

  remove(entry) {
    this.entries.splice(this.entries.lastIndexOf(entry), 1);
    entry.twins.splice(entry.twins.lastIndexOf(entry), 1);
    this.listed.set(entry.element, null);
  }

  addGesture(element, gesture) {
    this.add(element, gesture, identify(element), GESTURE_HINTS[gesture]);
  }

  add(element, gesture, identity, state) {
    const entry = { element, gesture, identity, state, where: "" };
    this.entries.push(entry);
    this.size += identity.length + state.length + LINE_OVERHEAD;

    // An icon that lights up under the mouse is still its neighbours' twin.
    const key = `${gesture} ${identity.replace(/ icon="[^"]*"(?= class=)/, "")}`;
    if (!this.twins.has(key)) this.twins.set(key, []);
    const twins = (entry.twins = this.twins.get(key));
    twins.push(entry);
    const [first] = twins;
    const leadsToSamePlace = first !== entry && leadsSomewhere(element) &&
      linkTarget(element) === linkTarget(first.element);
    if (first !== entry && !leadsToSamePlace) [first, entry].forEach((e) => this.reserveContext(e));
    else if (element.matches("tr button, [role=row] button") || isBodyCell(element)) {
      this.reserveContext(entry);
    }
    return entry;
  }

  /** Which text tells twins apart is known only when all are, so its room is estimated. */
  reserveContext(entry) {
    if (entry.room !== undefined) return;
    const near = ancestorsOf(entry.element).slice(0, 6);
    const row = near.find(isItem) ??
      near.find((node) => piecesIn(node).length > piecesIn(entry.element).length);
    const pieces = row ? partsOfRow(row).flatMap((part) => piecesIn(part)) : [];
    const length = pieces.reduce((sum, { text }) => sum + text.length + 1, 0);
    entry.room = Math.min(length, contextCharacters(entry.element)) + 8;
    this.size += entry.room;
  }

  /** Adds to each line what sets it apart: the rest of a cut name, its row, or else a number. */
  tellApart(twins) {
    const names = shortenApart(twins.map(({ element }) => spacedName(element)), NAME_CHARACTERS);
    twins.forEach((entry, i) => (entry.name = names[i]));
    for (const alike of Map.groupBy(twins, ({ name }) => name).values()) {
      const elements = alike.map(({ element }) => element);
      const scopes = alike.length > 1 ? scopesOfTwins(elements) : elements.map(scopeOfSingle);
      const characters = contextCharacters(elements[0]);
      const rowsUpTo = (limit) => shortenApart(
        elements.map((element, i) => (scopes[i] ? rowText(element, scopes[i], limit) : "")),
        characters,
      );
      let rows = rowsUpTo(characters);
      if (new Set(rows).size < rows.length) rows = rowsUpTo(LONGEST_COMPARED);
      alike.forEach((entry, i) => {
        entry.scope = scopes[i];
        const name = accessibleName(entry.element);
        if (name !== entry.name) {
          entry.identity = entry.identity.replace(quote(name), () => JSON.stringify(entry.name));
        }
        const row = clip(rows[i], entry.room + this.spare);
        this.spare -= Math.min(Math.max(row.length - entry.room, 0), this.spare);
        entry.where = row && `in ${JSON.stringify(row)}`;
      });
      for (const same of Map.groupBy(alike, ({ where }) => where).values()) {
        if (same.length > 1) same.forEach((entry, i) => (entry.ordinal = `#${i + 1}`));
      }
    }
  }

  lines() {
    for (const twins of this.twins.values()) {
      const unclear = twins.filter(({ room }) => room !== undefined);
      if (unclear.length) this.tellApart(unclear);
    }
    const peers = [];
    return this.entries.map(({ element, gesture, identity, state, twins, scope, where, ordinal }) => {
      // A box keeps its meaning whatever it shows, and a link's own name and address need no row.
      const isBox = /^(up|down|wheel|drop)/.test(gesture);
      const needsRow = !isBox && (twins.length > 1 || !leadsSomewhere(element) || clickListeners.has(element));
      const listing = isBox ? null : { peers, scope: scope ?? (needsRow ? scopeOfSingle(element) : null) };
      return {
        id: register(element, listing),
        gesture,
        line: [identity, state, where, ordinal].filter(Boolean).join(" "),
      };
    });
  }
}
