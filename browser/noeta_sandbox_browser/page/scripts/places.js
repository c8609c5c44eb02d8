// Where things are on the screen, for the actions that take coordinates.

const PLACES_CHARACTERS = 20000;
const DRAWINGS = "canvas, iframe, img, svg, video";

/**
 * The elements and text nodes that are drawn, in order, and a space where words part.
 * @param {Element} element
 */
function* drawnNodes(element = document.documentElement) {
  if (!element || hidesSubtree(element)) return;
  const { display, visibility } = styleOf(element);
  const standsApart = !/^(inline|contents)$/.test(display) || element.localName === "br";
  if (standsApart) yield " ";
  if (visibility === "visible") yield element;
  for (const child of OPAQUE.has(element.localName) ? [] : childrenOf(element)) {
    if (child instanceof Element) yield* drawnNodes(child);
    else if (child instanceof Text && paintsText(element) && !isMasked(element)) {
      yield child;
    }
  }
  if (standsApart) yield " ";
}

/** True if this document shows the text; otherwise the ids of its frames, which may. */
const seekText = (wanted) => withMemos(() => {
  const pieces = [];
  const frames = [];
  for (const node of drawnNodes()) {
    if (node instanceof Text) pieces.push(node.data);
    else if (!(node instanceof Element)) pieces.push(node);
    else if (holdsDocument(node)) frames.push(node);
    else if (node.matches("input[type=button], input[type=submit]")) pieces.push(node.getAttribute("value") ?? "");
  }
  return oneLine(pieces.join("")).includes(oneLine(wanted)) || frames.map((frame) => register(frame));
});

const pointText = (x, y) => `(${Math.round(x)}, ${Math.round(y)})`;

/** The points between which a drag selects this stretch of a text node. */
function textPlace(node, start, end) {
  const range = new Range();
  range.setStart(node, start);
  range.setEnd(node, end);
  const lines = [...range.getClientRects()].filter((line) => line.width);
  if (!lines.some(inViewport)) return null;
  const [first, last] = [lines[0], lines.at(-1)];
  const from = pointText(first.left + 1, first.top + first.height / 2);
  const to = pointText(last.right - 1, last.top + last.height / 2);
  return `text ${quote(node.data.slice(start, end))} from ${from} to ${to}`;
}

function* textPlaces(node, wanted) {
  const { data } = node;
  if (!wanted) {
    if (data.trim()) yield textPlace(node, data.search(/\S/), data.trimEnd().length);
    return;
  }
  const words = wanted.split(" ").map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  for (const match of data.matchAll(new RegExp(words.join("\\s+"), "g"))) {
    yield textPlace(node, match.index, match.index + match[0].length);
  }
}

/** Controls, drawings, and whatever else has a border or a fill of its own. */
function boxPlace(element, wanted) {
  const box = element.getBoundingClientRect();
  // A straight line has no area.
  const isInView = (box.width || box.height) &&
    inViewport(new DOMRect(box.x, box.y, box.width || 1, box.height || 1));
  if (!isInView || isPageRoot(element)) return null;
  const style = styleOf(element).computed;
  const isSeen = element instanceof SVGGeometryElement || element.matches(DRAWINGS) ||
    isDeclaredControl(element) || parseFloat(style.borderTopWidth) > 0 ||
    style.backgroundImage !== "none" || !/^rgba\(.*, 0\)$/.test(style.backgroundColor);
  const name = isSeen && identify(element);
  if (!name || !name.includes(wanted)) return null;
  const centre = pointText(box.left + box.width / 2, box.top + box.height / 2);
  return `${name} at ${centre} size ${Math.round(box.width)}x${Math.round(box.height)}`;
}

const listPlaces = (text) => withMemos(() => {
  const wanted = oneLine(text);
  const lines = [];
  let room = PLACES_CHARACTERS;
  for (const node of drawnNodes()) {
    if (!(node instanceof Node)) continue;
    for (const line of node instanceof Text ? textPlaces(node, wanted) : [boxPlace(node, wanted)]) {
      if (!line) continue;
      room -= line.length + 1;
      if (room < 0) return [...lines, "More is left out; name the text that you look for."];
      lines.push(line);
    }
  }
  return lines;
});

/** What a click at this point would go to. */
function nameAt(x, y) {
  const hit = elementAt(x, y);
  if (!hit || isPageRoot(hit)) return "the page's background";
  return identify(lineage(hit).find(isDeclaredControl) ?? hit);
}

const selectedText = () => clip(oneLine(String(getSelection())), 300);
const viewportSize = () => [innerWidth, innerHeight];
