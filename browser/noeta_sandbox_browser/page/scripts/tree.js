// The tree as it is rendered (through shadow roots and slots), and what of it can be seen.

/** A request that cannot be met; its message is for the model. */
class Refusal extends Error {}

const closedRoots = new WeakMap();
const shadowOf = (element) => closedRoots.get(element) ?? element.shadowRoot;

// A form's fields hide the form's own properties of the same name, so ask the prototype.
const nodeGetter = (name) => Object.getOwnPropertyDescriptor(Node.prototype, name).get;
const getParentNode = nodeGetter("parentNode");
const getFirstChild = nodeGetter("firstChild");
const getNextSibling = nodeGetter("nextSibling");

function childrenOf(node) {
  if (node instanceof HTMLSlotElement && node.assignedNodes().length) return node.assignedNodes();
  if (node instanceof HTMLDetailsElement && !node.open) {
    return [...node.children].filter((child) => child.localName === "summary").slice(0, 1);
  }
  // Following pointers is several times faster than iterating over a NodeList.
  const children = [];
  let child = getFirstChild.call(shadowOf(node) ?? node);
  for (; child; child = getNextSibling.call(child)) children.push(child);
  if (node instanceof HTMLTableElement && (node.tHead || node.tFoot)) {
    // The head is drawn above the body and the foot below it, wherever they are written.
    const { caption, tHead, tFoot } = node;
    const rank = (part) => (part === caption ? -2 : part === tHead ? -1 : Number(part === tFoot));
    children.sort((a, b) => rank(a) - rank(b));
  }
  return children;
}

function parentOf(node) {
  const parent = getParentNode.call(node);
  if (parent instanceof ShadowRoot) return parent.host;
  if (!(parent instanceof Element)) return null;
  const slots = shadowOf(parent)?.querySelectorAll("slot");
  if (!slots) return parent;
  return [...slots].find((slot) => slot.assignedNodes().includes(node)) ?? parent;
}

/** The node, then each of its ancestors. */
function lineage(node) {
  const nodes = [];
  for (; node; node = parentOf(node)) nodes.push(node);
  return nodes;
}

const isWithin = (node, ancestor) => lineage(node).includes(ancestor);
const isOnPage = (node) => Boolean(node?.isConnected) && node.ownerDocument === document;

function* allElements(root = document) {
  for (const element of root.querySelectorAll("*")) {
    yield element;
    if (shadowOf(element)) yield* allElements(shadowOf(element));
  }
}

/** The innermost element that a mouse at this point would hit. */
function elementAt(x, y) {
  let hit = document.elementFromPoint(x, y);
  while (hit && shadowOf(hit)) {
    const inner = shadowOf(hit).elementFromPoint(x, y);
    if (!inner || inner.getRootNode() !== shadowOf(hit)) break;
    hit = inner;
  }
  return hit;
}

/** The part of a rectangle that lies in the viewport, or null. */
function inViewport(rect) {
  const left = Math.max(rect.left, 0);
  const top = Math.max(rect.top, 0);
  const width = Math.min(rect.right, innerWidth) - left;
  const height = Math.min(rect.bottom, innerHeight) - top;
  return width > 0 && height > 0 ? { left, top, width, height } : null;
}

/** While functions remember, how to make each of them forget. */
let memos = null;

/** Runs `body`, during which the page cannot change, with `memoized` functions remembering. */
function withMemos(body) {
  if (memos) return body();
  memos = [];
  try {
    return body();
  } finally {
    for (const forget of memos) forget();
    memos = null;
  }
}

function memoized(compute) {
  let known = null;
  const forget = () => (known = null);
  return (element) => {
    if (!memos) return compute(element);
    if (!known) {
      known = new Map();
      memos.push(forget);
    }
    let value = known.get(element);
    if (value === undefined) known.set(element, (value = compute(element)));
    return value;
  };
}

/** The computed styles that are asked for again and again, each of which is a slow call. */
const styleOf = memoized((element) => {
  const computed = getComputedStyle(element);
  return { computed, display: computed.display, visibility: computed.visibility };
});

/** Whether the element hides itself and everything in it. */
const hidesSubtree = memoized((element) => {
  const { display, computed: style } = styleOf(element);
  if (display === "none") return true;
  if (display === "contents") return false;
  if (!element.checkVisibility()) return !element.matches("canvas *");
  // Styled form fields are often a transparent native one on top of a drawing.
  if (style.opacity === "0" && !element.matches("input, select")) return true;
  if (element === document.body || element === document.documentElement) return false;

  // A positioned element is never inline, and an inline one never clips.
  if (display === "inline") return false;
  const positioned = /absolute|fixed/.test(style.position);
  const clips = style.overflowY !== "visible";
  if (!positioned && !clips) return false;
  const rect = element.getBoundingClientRect();
  if (clips && (rect.width <= 1 || rect.height <= 1)) return true;
  if (!positioned) return false;
  if (/^rect\(([01]px,? ?){4}\)$/.test(style.clip)) return true;
  if (/^inset\((50|100)%\)$/.test(style.clipPath)) return true;
  // Without an area it still shows what overflows it, unless it was scaled down to nothing.
  if (!rect.width || !rect.height) return element.offsetWidth > 0 && element.offsetHeight > 0;
  if (style.position === "fixed" && !element.offsetParent) return !inViewport(rect);
  return (rect.right < 0 || rect.bottom < 0) && liesBeforePage(element, rect);
});

/** Whether no amount of scrolling back would bring the rectangle into view. */
function liesBeforePage(element, rect) {
  let { right, bottom } = rect;
  for (const ancestor of lineage(element).slice(1)) {
    right += ancestor.scrollLeft;
    bottom += ancestor.scrollTop;
  }
  return right < 0 || bottom < 0;
}

const paintsText = memoized((element) => {
  const { display, visibility, computed: style } = styleOf(element);
  if (visibility !== "visible" || style.fontSize === "0px") return false;
  if (display !== "inline") {
    if (style.contentVisibility === "hidden" || parseFloat(style.textIndent) <= -999) return false;
  }
  return !/^rgba\(.*, 0\)$/.test(style.color) || style.backgroundClip === "text";
});

const hidesItself = (element) => styleOf(element).visibility !== "visible" || hidesSubtree(element);
const isShown = (element) => !hidesItself(element) && !lineage(element).some(hidesSubtree);

// Their child nodes are fallbacks or values, not text on the page.
const OPAQUE = new Set(
  "audio canvas embed frame iframe input meter object progress select textarea video".split(" "),
);

const oneLine = (text) => text.replace(/[\s\x00-\x1f\x85]+/g, " ").trim();
const clip = (text, limit) => (text.length > limit ? `${text.slice(0, limit)}…` : text);
const quote = (text, limit = 100) => JSON.stringify(clip(oneLine(text), limit));

/** The start of the text that a person sees in an element, on one line. */
function visibleText(root, limit, skip = (_element) => false) {
  let text = "";
  const add = (more) => (text = (text + more).replace(/\s+/g, " ").trimStart());
  const collect = (element) => {
    const tag = element.localName;
    if (OPAQUE.has(tag)) return;
    if (element !== root && (skip(element) || hidesSubtree(element))) return;
    const standsApart = styleOf(element).display !== "inline" || tag === "br";
    if (standsApart) add(" ");
    if (tag === "img") add(` ${element.alt} `);
    for (const child of childrenOf(element)) {
      if (text.length > limit + 1) break;
      if (child instanceof Element) collect(child);
      else if (child instanceof Text && paintsText(element)) {
        add(isMasked(element) ? child.data.replace(/\S/g, "•") : child.data);
      }
    }
    if (standsApart) add(" ");
  };
  collect(root);
  return clip(oneLine(text), limit);
}
