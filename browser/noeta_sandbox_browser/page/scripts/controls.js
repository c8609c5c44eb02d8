// Which elements a person can act on.

const NATIVE_CONTROLS = "a[href], button, input, select, textarea, summary";
const CONTROL_ROLES = new Set(
  `button checkbox combobox link menuitem menuitemcheckbox menuitemradio option radio searchbox
   slider spinbutton switch tab textbox treeitem`.split(/\s+/),
);
const CONTROLS = [NATIVE_CONTROLS, ...[...CONTROL_ROLES].map((role) => `[role=${role}]`)].join();
// Their listeners serve what is inside them.
const CONTAINERS = `ul, ol, table, tbody, form, dialog, main, nav, [role$=dialog], [role=tablist],
  [role^=menu]:not([role^=menuitem]), [role=toolbar], [role=main], [role=region], [role=tabpanel],
  [role=listbox], [role=tree], [role$=grid], [role=table], [role=rowgroup]`;
// A listener on more text than this serves what is inside, as a framework's root does.
const LONGEST_CLICKABLE_TEXT = 300;

const roleOf = memoized((element) => element.getAttribute("role")?.trim().split(/\s/)[0] ?? "");
const isEditor = (element) =>
  element.isContentEditable === true && !parentOf(element)?.isContentEditable;
const isField = (element) => element.matches("input, select, textarea") || isEditor(element);
const isDisabled = (element) =>
  element.matches(":disabled") || element.getAttribute("aria-disabled") === "true";
const isDeclaredControl = memoized((element) =>
  element.matches(NATIVE_CONTROLS) || CONTROL_ROLES.has(roleOf(element)) || isEditor(element));
/** A field that a custom control keeps only to hand its value to a form. */
const isFormCarrier = (element) =>
  element.localName === "input" && element.ariaHidden === "true" && element.tabIndex < 0 &&
  !/^(file|checkbox|radio)$/.test(element.type) &&
  styleOf(element).computed.pointerEvents === "none";
const isPageRoot = (element) => element === document.body || element === document.documentElement;
const hasPointer = (element) => styleOf(element).computed.cursor === "pointer";
const hasShortText = (element) =>
  visibleText(element, LONGEST_CLICKABLE_TEXT).length <= LONGEST_CLICKABLE_TEXT;

const proxies = new WeakMap();

/** The inner control that was listed as one with the element, and does its work; or null. */
function proxyOf(element) {
  const inner = proxies.get(element);
  return isOnPage(inner) && isWithin(inner, element) && isShown(inner) ? inner : null;
}

/** Whether all that is seen of the element is controls, whose clicks reach it anyway. */
const onlyWrapsControls = memoized((element) => {
  let hasControl = false;
  const showsMore = (parent) => [...childrenOf(parent)].some((node) => {
    if (node instanceof Text) return /[^\p{Co}\s]/u.test(node.data) && paintsText(parent);
    if (!(node instanceof Element) || hidesSubtree(node)) return false;
    if (node.matches("legend") || (node instanceof HTMLLabelElement && node.control)) return false;
    if (!node.matches(CONTROLS)) return node.matches("img, svg, canvas") || showsMore(node);
    hasControl ||= node instanceof HTMLElement && !hidesItself(node) && node.offsetWidth > 1;
    return false;
  });
  return !showsMore(element) && hasControl;
});

const holdsWidget = (element) =>
  [...element.querySelectorAll("[role$=grid], [role=toolbar], [role=tablist], [role=rowgroup]")]
    .some(isShown);

/** Whether the element is the track or the frame of a field that is listed in its place. */
function dressesField(element) {
  const [field, second] = element.querySelectorAll(CONTROLS);
  const face = field && !second && (isRange(field) || isComboInput(field)) && faceOf(field);
  if (!face) return false;
  if (isComboInput(field)) return isWithin(element, face);
  return !/\p{L}/u.test(visibleText(element, 100).replace(accessibleName(field), ""));
}

/** Whether all of its text is in parts that show a pointer, and so are listed themselves. */
const onlyWrapsChoices = (element) => !hasPointer(element) && Boolean(visibleText(element, 1)) &&
  !visibleText(element, 1, hasPointer);

/** Whether only a listener or the cursor's shape says that the element takes clicks. */
function looksClickable(element) {
  if (isPageRoot(element) || (element.localName === "label" && element.control)) return false;
  if (hasPointer(element) && !hasPointer(parentOf(element))) {
    const wrapsControl = element.childElementCount === 1 && element.querySelector(NATIVE_CONTROLS);
    const addsNothing = wrapsControl
      ? wrapsControl.textContent.trim() === element.textContent.trim()
      : onlyWrapsControls(element);
    if (!addsNothing) return true;
  }
  if (element.matches("li, tr")) {
    const list = element.closest("ul, ol, tbody");
    const table = element.closest("table");
    const delegated = clickListeners.has(list) || clickListeners.has(table);
    if (delegated && !element.querySelector(NATIVE_CONTROLS) && !onlyWrapsControls(element)) {
      return true;
    }
  }
  // A bare tab stop, such as a slider's handle, is there to take keys.
  if (element.getAttribute("tabindex") === "0" && !element.hasChildNodes() && !shadowOf(element)) {
    return !element.matches("iframe, frame, [aria-hidden=true]");
  }
  if (!clickListeners.has(element) || element.matches(CONTAINERS)) return false;
  if (element.querySelectorAll(CONTROLS).length > 3 || holdsWidget(element)) return false;
  // A handle for resizing does nothing on a click.
  if (/resize/.test(styleOf(element).computed.cursor)) return false;
  return hasShortText(element) && !onlyWrapsControls(element) && !onlyWrapsChoices(element);
}

/** A selector for the elements whose :hover makes a style sheet reveal another element. */
function hoverRevealSelector() {
  const triggers = new Set();
  const scan = (rules) => {
    for (const rule of rules) {
      if (rule.styleSheet) scanSheet(rule.styleSheet);
      if (rule.cssRules?.length) scan(rule.cssRules);
      if (!rule.selectorText?.includes(":hover")) continue;
      const { display, visibility, opacity, maxHeight, left } = rule.style;
      if (!(display || visibility || opacity || maxHeight || left)) continue;
      for (const selector of rule.selectorText.split(",")) {
        const trigger = selector.match(/^(.+?):hover[\s>+~]+\S/)?.[1];
        if (trigger && CSS.supports(`selector(${trigger})`)) triggers.add(trigger);
      }
    }
  };
  const scanSheet = (sheet) => {
    try {
      scan(sheet.cssRules);
    } catch {
      // Another origin's sheet cannot be read.
    }
  };
  [...document.styleSheets, ...document.adoptedStyleSheets].forEach(scanSheet);
  return [...triggers].join(",") || ":not(*)";
}

/** Whether resting the mouse on the element is likely to show something. */
function opensOnHover(element, revealSelector) {
  // A menu listens on behalf of its items.
  const listens = listensTo("hover", element) || element.matches("[role=menuitem][aria-haspopup]");
  if (!(listens || element.matches(revealSelector)) || isPageRoot(element)) return false;
  // Handles for dragging, and headers that open on a click, listen only to light up.
  if (/resize|move|grab/.test(styleOf(element).computed.cursor)) return false;
  const opensOnClick = clickListeners.has(element) && element.matches("[aria-expanded]:not([href])");
  if (opensOnClick && !element.matches(revealSelector)) return false;
  // A framework's root listens for everything, and a field's wrapper only to light up.
  const shown = () => [...element.querySelectorAll(CONTROLS)].filter(isShown);
  if (!element.matches(revealSelector) && (shown().length > 3 || shown().some(isField))) return false;
  const isPlain = !element.matches("[tabindex='0']:empty") && !isDeclaredControl(element) &&
    !element.querySelector(NATIVE_CONTROLS);
  // Rows, cells and the parts of a control listen to light up.
  const mayShowTip = isPlain && !element.closest(`[role=row], ${CONTROLS}`) &&
    !onlyWrapsControls(element);
  const mayAppear = (node) =>
    node && !node.matches("script, style, option") && hidesItself(node) &&
    (/[\p{L}\p{N}]/u.test(node.textContent) || node.matches("button, :has(img, svg)"));
  const reveals = listens && mayShowTip
    ? !clickListeners.has(element)
    : [element.nextElementSibling, ...element.querySelectorAll("*")].some(mayAppear);
  return reveals && hasShortText(element);
}

const areasOf = (image) => [...image.getRootNode().querySelectorAll("map")]
  .filter((map) => image.useMap === `#${map.name || map.id}`)
  .flatMap((map) => [...map.areas]);

/** The picture on which an image map's area lies. */
const imageOf = (area) => [...area.getRootNode().querySelectorAll("img[usemap]")]
  .find((image) => isShown(image) && areasOf(image).includes(area));

/** The directions in which an element's content can still be scrolled. */
function scrollDirections(element) {
  const directions = [];
  if (element.scrollTop > 0) directions.push("up");
  if (element.scrollHeight - element.clientHeight - element.scrollTop > 4) directions.push("down");
  return directions;
}
