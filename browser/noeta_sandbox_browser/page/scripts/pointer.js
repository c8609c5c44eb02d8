// Finds where the mouse must go to hit an element, and keeps it from hitting any other.

const PRESS_EVENTS = [
  "pointerdown", "mousedown", "pointerup", "mouseup", "click", "auxclick", "contextmenu", "dblclick",
];
const SPOTS = [[0.5, 0.5], [0.15, 0.5], [0.85, 0.5], [0.5, 0.15], [0.5, 0.85], [0.03, 0.03]];
const PATIENCE_MS = 1000;

const surfacesOf = (element) => [element, ...(element.labels ?? []), faceOf(element)].filter(Boolean);
const coveredBy = (cover) => new Refusal(
  `is covered by ${identify(cover)}. Close or move that first, then extract again.`,
);

/** Whether a click on `hit` goes to the element, and not to a control nested in it. */
function reaches(hit, element) {
  const surfaces = surfacesOf(element);
  const path = lineage(hit);
  const end = path.findIndex((node) => surfaces.includes(node));
  return end >= 0 && !path.slice(0, end).some(takesOwnClicks);
}

const takesOwnClicks = (node) =>
  node.matches("a[href], button, input") ||
  (latestRecords.has(node) && (isDeclaredControl(node) || looksClickable(node)));

/** Small squares that tile the bounds of an image map's area, which has no box of its own. */
function tilesOf(area) {
  const image = imageOf(area)?.getBoundingClientRect();
  if (!image) return [];
  let coords = (area.coords.match(/-?[\d.]+/g) ?? [0, 0, image.width, image.height]).map(Number);
  if (/^circ/i.test(area.shape)) {
    const [x, y, radius] = coords;
    coords = [x - radius, y - radius, x + radius, y + radius];
  }
  const [xs, ys] = [0, 1].map((axis) => coords.filter((_, i) => i % 2 === axis));
  const [left, top] = [Math.min(...xs), Math.min(...ys)];
  const [width, height] = [(Math.max(...xs) - left) / 5, (Math.max(...ys) - top) / 5];
  const steps = [2, 1, 3, 0, 4];
  return steps.flatMap((row) => steps.map((column) =>
    new DOMRect(image.left + left + column * width, image.top + top + row * height, width, height)));
}

const rectsOf = (surface) => surface.localName === "area"
  ? tilesOf(surface)
  : [surface, ...surface.children].slice(0, 5).flatMap((node) => [...node.getClientRects()]);

/** A point at which the element is on top, or else what was found there. */
function findPoint(element, accepts) {
  let cover = null;
  let nested = null;
  for (const surface of surfacesOf(element)) {
    for (const area of rectsOf(surface).map(inViewport).filter(Boolean)) {
      for (const [across, down] of SPOTS) {
        const point = { x: area.left + area.width * across, y: area.top + area.height * down };
        const hit = elementAt(point.x, point.y);
        if (accepts(hit, element)) return { point };
        if (isWithin(hit, element)) nested ??= { point, control: lineage(hit).find(takesOwnClicks) };
        else cover ??= hit;
      }
    }
  }
  if (!nested) return { cover };
  // An element that is wholly filled by a control of the same text is clicked through that.
  const isSame = visibleText(nested.control, 100) === visibleText(element, 100);
  return isSame ? { point: nested.point } : { cover, filler: nested.control };
}

/** Scrolls as far as needed, and waits briefly for a passing cover to go. */
async function aim(id, gesture) {
  const accepts = /^(hover|wheel|drop)/.test(gesture) ? isWithin : reaches;
  const deadline = performance.now() + PATIENCE_MS;
  for (;;) {
    const element = lookUp(id);
    if (gesture === "click") refuseClick(element);
    const target = (gesture === "drag" ? gripOf(element) : proxyOf(element)) ?? element;
    const surface = target.localName === "area" ? imageOf(target) : surfacesOf(target).find(isShown);
    let found = surface ? findPoint(target, accepts) : {};
    for (const block of ["center", "end", "start"]) {
      if (found.point && window === top) break;
      surface?.scrollIntoView({ block, inline: "nearest", behavior: "instant" });
      found = surface ? findPoint(target, accepts) : {};
      if (found.point) break;
    }
    if (found.point) {
      const downloads = element.matches("a[download]");
      return { ...found.point, label: identify(element), downloads, opens: isStillClosed(id) };
    }
    if (performance.now() > deadline) {
      if (found.filler) {
        throw new Refusal(`is filled by others, such as ${identify(found.filler)}. Click one of them.`);
      }
      if (found.cover) throw coveredBy(coverOver(element) ?? found.cover);
      throw new Refusal("is not visible now. Extract again to see what is.");
    }
    await tick();
  }
}

function refuseClick(element) {
  if (isDisabled(element)) throw new Refusal("is disabled.");
  if (element instanceof HTMLSelectElement) {
    const options = listOptions(visibleOptions(element));
    throw new Refusal(`is a select. Type the label of an option into it: ${options}`);
  }
}

/** Turns a point in a child frame into a point in this one. */
function throughFrame(id, x, y) {
  const frame = nodeOf(id);
  const rect = frame.getBoundingClientRect();
  const style = getComputedStyle(frame);
  const scale = rect.width / frame.offsetWidth;
  const point = {
    x: rect.left + (frame.clientLeft + parseFloat(style.paddingLeft) + x) * scale,
    y: rect.top + (frame.clientTop + parseFloat(style.paddingTop) + y) * scale,
  };
  const hit = elementAt(point.x, point.y);
  if (!hit) throw new Refusal("is in a frame that cannot be scrolled into view.");
  if (hit !== frame) throw coveredBy(hit);
  return point;
}

let guard = null;

/** The page can move between aiming and pressing; a press that would miss is swallowed. */
function guardPress(id) {
  const element = lookUp(id);
  releaseGuard();
  const current = (guard = { verdict: "unseen", complaint: null, listeners: new AbortController() });
  const check = (event) => {
    if (!event.isTrusted) return;
    if (current.verdict === "unseen") {
      const hit = elementAt(event.clientX, event.clientY);
      const isOnTarget = surfacesOf(element).some((surface) => isWithin(hit, surface));
      current.verdict = isOnTarget && meansTheSame(records[id], element) ? "hit" : "missed";
    }
    if (current.verdict === "missed") {
      event.preventDefault();
      event.stopImmediatePropagation();
    }
  };
  const noteComplaint = ({ target }) => {
    if (element.type !== "submit" || target.form !== element.form) return;
    current.complaint ??= `${identify(target)} is invalid: ${quote(target.validationMessage, 150)}`;
  };
  const options = { capture: true, signal: current.listeners.signal };
  for (const type of PRESS_EVENTS) addEventListener(type, check, options);
  element.getRootNode().addEventListener("invalid", noteComplaint, options);
}

/** Whether the press was swallowed. */
function releaseGuard() {
  guard?.listeners.abort();
  return guard?.verdict === "missed";
}

/** What to add to the report of a click: the new state, or why a form was not sent. */
function clickOutcome(id) {
  const element = nodeOf(id);
  if (guard.complaint) return `, but ${guard.complaint}`;
  const state = [followAction(id), stateOf(element)].filter(Boolean).join(" ");
  return state && `, now ${state}`;
}

/** Whether this is a combobox that takes no text, so that a click has no use but to open it. */
function isStillClosed(id) {
  const element = nodeOf(id);
  return isComboInput(element) && element.readOnly && element.ariaExpanded === "false";
}

/** Scrolls a screen at a time until the page reacts, so a virtual list skips no rows. */
async function scroll(id, direction) {
  const element = lookUp(id);
  if (element !== document.scrollingElement) {
    element.scrollIntoView({ block: "nearest", behavior: "instant" });
  }
  const sign = direction === "up" ? -1 : 1;
  const changes = watchChanges();
  const deadline = performance.now() + PATIENCE_MS;
  while (scrollDirections(element).includes(direction) && !changes.count) {
    const isLate = performance.now() > deadline;
    const distance = isLate ? element.scrollHeight : element.clientHeight * 0.9;
    element.scrollBy({ top: sign * distance, behavior: "instant" });
    await nextFrame();
    await nextFrame();
    if (isLate) break;
  }
  changes.stop();
}
