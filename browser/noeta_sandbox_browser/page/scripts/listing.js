// Collects the element lines of one part, and tells twins apart.

// Room on each line for its number, and for a twin's "#2".
const LINE_OVERHEAD = 18;
const GESTURE_HINTS = {
  hover: "(click to hover over it)",
  up: "(click to scroll it up)",
  down: "(click to scroll it down)",
};

class Listing {
  size = 0;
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
    const entry = { element, gesture, identity, state };
    this.entries.push(entry);
    this.size += identity.length + state.length + LINE_OVERHEAD;

    // An icon that lights up under the mouse is still its neighbours' twin.
    const key = `${gesture} ${identity.replace(/ icon="[^"]*"(?= class=)/, "")}`;
    if (!this.twins.has(key)) this.twins.set(key, []);
    entry.twins = this.twins.get(key);
    entry.twins.push(entry);
    const [first] = entry.twins;
    const href = linkTarget(element);
    const leadsToSamePlace = href?.length > 1 && !/^javascript:/i.test(href) &&
      href === linkTarget(first.element);
    if (first !== entry && !leadsToSamePlace) [first, entry].forEach((e) => this.addContext(e));
    else if (element.localName === "button" && element.closest("tr")) this.addContext(entry);
  }

  addContext(entry) {
    if (entry.context !== undefined) return;
    entry.context = contextOf(entry.element);
    entry.where = entry.context && `in ${quote(entry.context)}`;
    this.size += entry.where.length;
  }

  lines() {
    return this.entries.map((entry) => {
      const { element, gesture, identity, state, context, where } = entry;
      const alike = entry.twins.filter((twin) => twin.context === context);
      const isAmbiguous = context !== undefined && alike.length > 1;
      const ordinal = isAmbiguous && `#${alike.indexOf(entry) + 1}`;
      return {
        id: register(element, isAmbiguous ? "" : context),
        gesture,
        line: [identity, state, where, ordinal].filter(Boolean).join(" "),
      };
    });
  }
}
