// What can be double-clicked, scrolled by the wheel alone, dragged, or dropped on.

const ITEMS = "li, tr, [role=row], [role=listitem], [role=option], [role=treeitem]";
// A box this tall is a canvas for an editor's lines, and says nothing of how many there are.
const ENDLESS_PIXELS = 1_000_000;

const listensTo = (kind, element) =>
  LISTENERS[kind].has(element) && !LISTENERS.everything.has(element) && !isPageRoot(element);

function takesDoubleClick(element) {
  if (listensTo("double", element)) {
    return !element.querySelector(`${ITEMS}, textarea`) && !element.isContentEditable &&
      !element.matches("input, textarea") && hasShortText(element);
  }
  return element.matches(ITEMS) &&
    lineage(element).slice(1, 5).some((node) => listensTo("double", node));
}

/** The tallest thing that the element cuts off with no scroll bar of the browser's, or null. */
function clippedContent(element) {
  let tallest = null;
  let height = 0;
  let level = [{ node: element, isClipped: false }];
  for (let depth = 0; depth < 5; depth++) {
    level = level.slice(0, 40).flatMap(({ node, isClipped }) => {
      const { overflowY } = styleOf(node).computed;
      if (/auto|scroll/.test(overflowY) || (depth && listensTo("wheel", node))) return [];
      const own = node.getBoundingClientRect().height;
      if (isClipped && own > height && own < ENDLESS_PIXELS && node.textContent.trim()) {
        [tallest, height] = [node, own];
      }
      isClipped ||= overflowY !== "visible";
      return [...node.children].slice(0, 20).map((child) => ({ node: child, isClipped }));
    });
  }
  return tallest;
}

function wheelGestures(element) {
  const content = listensTo("wheel", element) && clippedContent(element);
  if (!content) return [];
  const [outer, inner] = [element, content].map((node) => node.getBoundingClientRect());
  const hasRowsBelow = element.scrollHeight < ENDLESS_PIXELS && inner.height < outer.height &&
    styleOf(element).computed.overflowY === "hidden" && scrollDirections(element).includes("down");
  return [
    (inner.top < outer.top - 4 || element.scrollTop > 0) && "wheelUp",
    (inner.bottom > outer.bottom + 4 || hasRowsBelow) && "wheelDown",
  ].filter(Boolean);
}

async function wheelPosition(id) {
  await nextFrame();
  await nextFrame();
  const element = nodeOf(id);
  const [outer, inner] = [element, clippedContent(element) ?? element]
    .map((node) => node.getBoundingClientRect());
  return { offset: element.scrollTop || outer.top - inner.top, height: outer.height };
}

const showsGrip = (element) => /^(grab|move|all-scroll)$/.test(styleOf(element).computed.cursor);
const gripOf = (element) => [element, ...element.querySelectorAll("*")].slice(0, 50)
  .find((node) => showsGrip(node) && isShown(node));

/** A list that hears both presses and drags makes an item draggable only once it is pressed. */
const sortsItsChildren = memoized((element) =>
  takesDrops(element) && listensTo("click", element) &&
  new Set([...element.children].map((child) => child.localName)).size === 1);

const isDraggable = memoized((element) => {
  const parent = parentOf(element);
  if (!parent || isPageRoot(element)) return false;
  if (element.getAttribute("draggable") === "true" || sortsItsChildren(parent)) return true;
  if (/^(sortable|draggable)$/.test(element.getAttribute("aria-roledescription"))) return true;
  const isHeard = listensTo("click", element) || listensTo("click", parent);
  const isGripped = showsGrip(element)
    ? !showsGrip(parent)
    : isHeard && styleOf(element).computed.touchAction === "none" && !hasPointer(element);
  return isGripped && !element.matches("input, canvas, [role=slider], :has(input[type=range])") &&
    !lineage(parent).slice(0, 3).some(isDraggable);
});

// What scrolls itself hears drags only to scroll along with them; editors wait for text.
const takesDrops = (element) =>
  listensTo("drop", element) && !listensTo("wheel", element) && !element.isContentEditable &&
  !element.matches("input, textarea, :has(textarea, [contenteditable], input[type=file])");

function gesturesOf(element) {
  const gestures = wheelGestures(element);
  if (takesDoubleClick(element)) gestures.push("double");
  if (isDraggable(element)) gestures.push("drag");
  else if (takesDrops(element)) gestures.push("drop");
  return gestures.length && hasArea(element) && !element.closest("[inert]") ? gestures : [];
}

/** The one element that shows this text: a page need not say where things can be dropped. */
function placeNamed(text) {
  const wanted = oneLine(text);
  const matches = [...allElements()].filter((node) =>
    wanted && node.textContent.length < 1000 && oneLine(node.textContent) === wanted && isShown(node));
  const places = matches.filter((node) => !matches.includes(node.firstElementChild));
  if (places.length === 1) return register(places[0]);
  throw new Refusal(
    `was not dragged: ${places.length} places have the text ${quote(text)}. ` +
    "Type the number of the element to drop it on, or the whole text of one place.",
  );
}

/** Goes by geometry, because the thing that is dragged may cover the place. */
function dropPoint(id, sourceId) {
  const place = nodeOf(id);
  place.scrollIntoView({ block: "nearest", inline: "nearest", behavior: "instant" });
  const area = inViewport(place.getBoundingClientRect());
  if (!area) throw new Refusal("is not visible now. Extract again to see what is.");
  // A list lets an item take its neighbour's place once it is past that one's middle.
  const source = sourceId === null ? null : records[sourceId].element.deref();
  const from = source?.parentNode === place.parentNode && source.getBoundingClientRect();
  const past = (side) => 0.5 + (from ? 0.2 * Math.sign(Math.round(area[side] - from[side])) : 0);
  return { x: area.left + area.width * past("left"), y: area.top + area.height * past("top") };
}
