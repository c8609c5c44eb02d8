// Collects the element lines of one part, and tells twins apart.

// Room on each line for its number, and for a twin's "#2".
const LINE_OVERHEAD = 18;
const CONTEXT_CHARACTERS = 80;
const GESTURE_HINTS = {
  hover: "(click to hover over it)",
  up: "(click to scroll it up)",
  down: "(click to scroll it down)",
};

class Listing {
  size = 0;
  /** By how much rows' texts may together outgrow the room that was reserved for them. */
  spare = 1000;
  entries = [];
  twins = new Map();
  listed = new Set();

  addControl(element) {
    if (this.listed.has(element)) return;
    this.listed.add(element).add(soleLink(element));
    this.add(element, "click", identify(element), stateOf(element));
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
    const twins = this.twins.get(key);
    twins.push(entry);
    const [first] = twins;
    const href = linkTarget(element);
    const leadsToSamePlace = href?.length > 1 && !/^javascript:/i.test(href) &&
      href === linkTarget(first.element);
    if (first !== entry && !leadsToSamePlace) [first, entry].forEach((e) => this.reserveContext(e));
    else if (element.matches(`tr button, [role=row] button, ${CELLS}`)) this.reserveContext(entry);
  }

  /** Which text tells twins apart is known only when all are, so its room is estimated. */
  reserveContext(entry) {
    if (entry.room !== undefined) return;
    const near = ancestorsOf(entry.element).slice(0, 6);
    const row = near.find((node) => node.matches(ROWS)) ??
      near.find((node) => piecesIn(node).some(({ owner }) => !entry.element.contains(owner)));
    const pieces = row ? partsOfRow(row).flatMap((part) => piecesIn(part)) : [];
    const length = pieces.reduce((sum, { text }) => sum + text.length + 1, 0);
    entry.room = Math.min(length, CONTEXT_CHARACTERS) + 8;
    this.size += entry.room;
  }

  /** Adds to each line what sets it apart: the rest of a cut name, its row, or else a number. */
  tellApart(twins) {
    const names = shortenApart(twins.map(({ element }) => accessibleName(element)), NAME_CHARACTERS);
    twins.forEach((entry, i) => (entry.name = names[i]));
    for (const alike of Map.groupBy(twins, ({ name }) => name).values()) {
      const elements = alike.map(({ element }) => element);
      const scopes = alike.length > 1 ? scopesOfTwins(elements) : elements.map(scopeOfSingle);
      const rowsUpTo = (limit) => shortenApart(
        elements.map((element, i) => (scopes[i] ? rowText(element, scopes[i], limit) : "")),
        CONTEXT_CHARACTERS,
      );
      let rows = rowsUpTo(CONTEXT_CHARACTERS);
      if (new Set(rows).size < rows.length) rows = rowsUpTo(LONGEST_COMPARED);
      alike.forEach((entry, i) => {
        entry.scope = scopes[i];
        entry.identity = entry.identity.replace(
          quote(accessibleName(entry.element)), () => JSON.stringify(entry.name));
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
    return this.entries.map(({ element, gesture, identity, state, scope, where, ordinal }) => {
      const scrolls = /^(up|down|left|right)$/.test(gesture);
      const listing = scrolls ? null : { peers, scope: scope ?? scopeOfSingle(element) };
      return {
        id: register(element, listing),
        gesture,
        line: [identity, state, where, ordinal].filter(Boolean).join(" "),
      };
    });
  }
}
