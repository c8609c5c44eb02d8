// The row or card that an element belongs to, and whether it still holds the same data.

const ROWS = "tr, li, article, [role=row], [role=listitem]";
const ROW_PIECES = 40;
// A time with seconds, an age or a share: it changes while its row stays the same.
const CLOCK = /\d+:\d\d(:\d\d)?(\.\d+)?|\d[\d.]* ?(%|(ms|[smh]|secs?|seconds?|mins?|minutes?)\b)|\d{13}/g;
const REACTION_MS = 500;

const hasWords = (text) => /[\p{L}\p{N}]/u.test(text);
const isItem = memoized((element) => element.matches(ROWS));
const ancestorsOf = memoized((element) => {
  const parent = parentOf(element);
  return parent && !isPageRoot(parent) ? [parent, ...ancestorsOf(parent)] : [];
});

/** The texts and values in a node. Styles are not asked: the mouse shows and hides parts of rows. */
const piecesIn = memoized((root) => {
  const pieces = [];
  const collect = (node) => {
    if (pieces.length >= ROW_PIECES) return;
    if (node instanceof Text) {
      const last = pieces.at(-1);
      if (last?.end === node.previousSibling && last.end) {
        Object.assign(last, { text: last.text + node.data, end: node });
      } else if (node.data.trim()) pieces.push({ text: node.data, owner: node.parentNode, end: node });
    } else if (!(node instanceof Element) || /^(script|style)$/.test(node.localName)) {
      return;
    } else if (/^(img|input|select|textarea)$/.test(node.localName)) {
      const text = node[node.localName === "img" ? "alt" : "value"];
      if (text) pieces.push({ text, owner: node });
    } else for (const child of childrenOf(node)) collect(child);
  };
  collect(root);
  return pieces;
});

/** What stands beside an element that has no row of its own, up to the next one like it. */
function neighbours(branch, side) {
  const nodes = [];
  const isLike = (node) => node.localName === branch.localName && node.textContent === branch.textContent;
  for (let node = branch[side]; node && !isLike(node) && nodes.length < 12; node = node[side]) {
    nodes.push(node);
  }
  return side === "previousSibling" ? nodes.reverse() : nodes;
}

/** A scope says where the row is: `height` ancestors up, and perhaps to one `side` of that. */
function rowNodes(element, { height, side }) {
  const branch = height ? ancestorsOf(element)[height - 1] : element;
  if (!branch) return [];
  return side ? neighbours(branch, side) : wholeRow(branch);
}

function rowPieces(element, scope) {
  const pieces = [];
  for (const node of rowNodes(element, scope)) {
    for (const piece of piecesIn(node)) if (!element.contains(piece.owner)) pieces.push(piece);
  }
  return pieces;
}

/** The ids that the page itself gives to the element's data, on it and up to its row. */
function keysOf(element, scope) {
  const nodes = [element, ...ancestorsOf(element).slice(0, scope?.height ?? 0)];
  return nodes.filter((node) => node.hasAttributes()).flatMap((node) => node.getAttributeNames()
    .filter((name) => /-(id|key)$/.test(name) && !name.includes("test"))
    .map((name) => node.getAttribute(name))).join(" ");
}

/** The scope of an element that its name identifies, or null if it stands in no row. */
function scopeOfSingle(element) {
  const ancestors = ancestorsOf(element);
  const isRepeated = (node) => node.className && [node.previousElementSibling, node.nextElementSibling]
    .some((other) => other?.className === node.className);
  let row = ancestors.find(isItem);
  if (!row && element.matches("button, [role=button]")) row = ancestors.slice(0, 3).find(isRepeated);
  // More than that is a page's layout.
  if (!row || (row.getAttribute("role") !== "row" && piecesIn(row).length >= ROW_PIECES)) return null;
  return { height: ancestors.indexOf(row) + 1 };
}

/** For each of several elements that read alike, the scope that holds no other of them. */
function scopesOfTwins(elements) {
  const held = new Map();
  for (const node of elements.flatMap((element) => ancestorsOf(element))) {
    held.set(node, (held.get(node) ?? 0) + 1);
  }
  const own = elements.map((element) =>
    [element, ...ancestorsOf(element).filter((node) => held.get(node) === 1)]);
  const kindOf = (node) => `${node.localName} ${node.getAttribute("class")?.split(" ", 1)}`;
  const kinds = Map.groupBy(own, (nodes) => kindOf(nodes.at(-1)));
  const hasText = (element, scope) => rowPieces(element, scope).some(({ text }) => hasWords(text));
  const leads = hasText(elements[0], { height: own[0].length - 1, side: "previousSibling" });
  return own.map((nodes) => {
    const [element] = nodes;
    const top = nodes.length - 1;
    const row = ancestorsOf(element).findIndex(isItem) + 1;
    const isCard = kinds.get(kindOf(nodes[top])).length > 1 &&
      piecesIn(nodes[top]).length < ROW_PIECES;
    const heights = [row <= top && row, isCard && top, ...nodes.keys(), row].filter(Boolean);
    const height = heights.find((height) => hasText(element, { height }));
    return height ? { height } : { height: top, side: leads ? "previousSibling" : "nextSibling" };
  });
}

/** What a person sees of the row, leaving out its buttons unless they are all there is. */
function rowText(element, scope, limit) {
  const nodes = rowNodes(element, scope);
  const read = (skip) => oneLine(nodes.map((node) => {
    if (node instanceof Text) return paintsText(parentOf(node)) ? node.data : "";
    const isSeen = node instanceof Element && !skip(node) && !hidesSubtree(node);
    return isSeen ? visibleText(node, limit, skip) : "";
  }).join(" "));
  const text = read((node) => node === element || node.matches("button, [role=button]"));
  if (hasWords(text)) return text;
  const values = rowPieces(element, scope).map(({ owner }) => owner)
    .filter((owner) => owner.matches?.("input[type=text], input:not([type])"))
    .filter((field) => isShown(field) && !isPassword(field));
  return oneLine(values.map((field) => field.value).join(" ")) || read((node) => node === element);
}

const unpromptedChanges = new WeakMap();
let lastInput = -Infinity;
for (const type of ["pointerup", "keydown", "input", "scroll"]) {
  addEventListener(type, () => (lastInput = performance.now()), { capture: true, passive: true });
}
const ticks = new MutationObserver((mutations) => {
  if (performance.now() - lastInput < REACTION_MS) return;
  const owners = mutations.map(({ target }) => (target instanceof Text ? target.parentNode : target));
  for (const owner of new Set(owners.filter(Boolean))) {
    unpromptedChanges.set(owner, (unpromptedChanges.get(owner) ?? 0) + 1);
  }
});
const watchedRoots = new WeakSet();

function watchTicks(root) {
  if (watchedRoots.has(root)) return;
  watchedRoots.add(root);
  ticks.observe(root, { subtree: true, childList: true, characterData: true });
}

/** Whether two texts differ only in clocks, none by more than the time that has passed. */
function onlyTicked(before, now, seconds) {
  if (before.replace(CLOCK, "\0") !== now.replace(CLOCK, "\0")) return false;
  const inSeconds = (clock) => clock.split(":").reduce((sum, part) => sum * 60 + parseFloat(part), 0);
  const earlier = before.match(CLOCK) ?? [];
  return (now.match(CLOCK) ?? []).every((clock, i) =>
    /%|ms|\d{13}/.test(clock) || Math.abs(inSeconds(clock) - inSeconds(earlier[i])) <= seconds + 2);
}

/** Whether the pieces are the listed texts, but for live figures and for parts that came or went. */
function resembles(texts, pieces, seconds) {
  if (!texts.length || !pieces.length) return false;
  const withoutFigures = (text) => text.replace(/-?\d[\d.,]*/g, "0");
  const agree = (i, j) => texts[i] === pieces[j].text || onlyTicked(texts[i], pieces[j].text, seconds) ||
    (i > 0 && unpromptedChanges.get(pieces[j].owner) > 1 &&
      withoutFigures(texts[i]) === withoutFigures(pieces[j].text));
  let [i, j] = [0, 0];
  while (i < texts.length && j < pieces.length) {
    if (agree(i, j)) [i, j] = [i + 1, j + 1];
    else if (texts.length - i > pieces.length - j && i > 0) i++;
    else if (texts.length - i < pieces.length - j) j++;
    else return false;
  }
  return true;
}
