// Whether a modal covers the page, and what lies in front of it.

function showsOnTop(element) {
  const area = inViewport(element.getBoundingClientRect());
  if (!area) return false;
  return isWithin(elementAt(area.left + area.width / 2, area.top + area.height / 2), element);
}

const DIALOGS = "dialog[open], [role$=dialog], [aria-modal=true]";
const floats = (element) => /fixed|absolute|sticky/.test(styleOf(element).computed.position);

function isBackdrop(element) {
  const style = styleOf(element).computed;
  if (Number(style.zIndex) < 0) return false;
  // An app's own frame is often absolute too, but it does not dim what lies under it.
  const dims = /^rgba\(.*, 0\.\d+\)$|\/ 0\.\d+\)$/.test(style.backgroundColor) || style.opacity < 1;
  const isLayer = style.position === "fixed" ||
    (style.position === "absolute" && (dims || element.matches(DIALOGS)));
  const area = isLayer && inViewport(element.getBoundingClientRect());
  return Boolean(area) && area.width * area.height >= 0.95 * innerWidth * innerHeight;
}

/** The open modal dialog, or a backdrop that takes the clicks of the whole viewport. */
function findCover() {
  for (const [x, y] of [[0.02, 0.02], [0.98, 0.98], [0.02, 0.98]]) {
    const hit = lineage(elementAt(x * innerWidth, y * innerHeight));
    const cover = hit.find((node) => node.matches(":modal")) ?? hit.find(isBackdrop);
    if (cover) return cover;
  }
  // With no backdrop, a page shuts the mouse out of all but its dialog or menu.
  if (!document.body || styleOf(document.body).computed.pointerEvents !== "none") return null;
  return [...document.querySelectorAll(`${DIALOGS}, [role=menu], [role=listbox]`)]
    .findLast(showsOnTop) ?? null;
}

/** Whether the element itself is painted over the cover, and not just something inside it. */
function liesOver(element, cover) {
  if (!showsOnTop(element)) return false;
  const { left, top, width, height } = inViewport(element.getBoundingClientRect());
  const stack = element.getRootNode().elementsFromPoint(left + width / 2, top + height / 2);
  if (!stack.includes(element)) return floats(element);
  return !stack.includes(cover) || stack.indexOf(element) < stack.indexOf(cover);
}

/** The cover, and the outermost elements that lie in front of it. */
function layersOver(cover) {
  const layers = [cover];
  const around = new Set(lineage(cover));
  const search = (parent, isBeside) => {
    for (const child of childrenOf(parent)) {
      if (!(child instanceof Element) || child === cover) continue;
      if (around.has(child)) search(child, true);
      else if (styleOf(child).display === "none") continue;
      else if ((isBeside || floats(child)) && liesOver(child, cover)) layers.push(child);
      else search(child, false);
    }
  };
  if (cover !== document.documentElement) search(document.documentElement, true);
  return layers;
}

/** The cover that keeps a person from reaching the element, or null. */
function coverOver(element) {
  const cover = findCover();
  if (!cover || isWithin(element, cover) || isWithin(cover, element)) return null;
  return layersOver(cover).some((layer) => isWithin(element, layer)) ? null : cover;
}
