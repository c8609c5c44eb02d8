// Whether a modal covers the page, and what lies in front of it.

function showsOnTop(element) {
  const area = inViewport(element.getBoundingClientRect());
  if (!area) return false;
  return isWithin(elementAt(area.left + area.width / 2, area.top + area.height / 2), element);
}

function isBackdrop(element) {
  const style = getComputedStyle(element);
  if (style.position !== "fixed" || Number(style.zIndex) < 0) return false;
  const area = inViewport(element.getBoundingClientRect());
  return Boolean(area) && area.width * area.height >= 0.95 * innerWidth * innerHeight;
}

/** The open modal dialog, or a backdrop that takes the clicks of the whole viewport. */
function findCover() {
  for (const [x, y] of [[0.02, 0.02], [0.98, 0.98], [0.02, 0.98]]) {
    const hit = lineage(elementAt(x * innerWidth, y * innerHeight));
    const cover = hit.find((node) => node.matches(":modal")) ?? hit.find(isBackdrop);
    if (cover) return cover;
  }
  return null;
}

/** Judges nodes that are neither in the cover nor its ancestors. */
function isInFront(node) {
  if (!(node instanceof Element)) return false;
  if (showsOnTop(node)) return true;
  // A portal's wrapper has no area of its own.
  const hasArea = inViewport(node.getBoundingClientRect());
  if (hasArea && !node.querySelector("dialog, [role$=dialog], [aria-modal]")) {
    return isWithin(elementAt(innerWidth / 2, innerHeight / 2), node);
  }
  const floating = (inner) =>
    /fixed|absolute/.test(getComputedStyle(inner).position) && showsOnTop(inner);
  return [...node.querySelectorAll("*")].slice(0, 2000).some(floating);
}

/** The cover that keeps a person from reaching the element, or null. */
function coverOver(element) {
  const cover = findCover();
  if (!cover || isWithin(element, cover)) return null;
  const shared = new Set(lineage(cover));
  const branch = lineage(element).findLast((node) => !shared.has(node));
  return !branch || isInFront(branch) ? null : cover;
}
