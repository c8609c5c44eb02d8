// Which elements a person can act on.

const NATIVE_CONTROLS = "a[href], button, input, select, textarea, summary";
const CONTROL_ROLES = new Set(
  `button checkbox combobox link menuitem menuitemcheckbox menuitemradio option radio searchbox
   slider spinbutton switch tab textbox treeitem`.split(/\s+/),
);
// A listener on more text than this serves what is inside, as a framework's root does.
const LONGEST_CLICKABLE_TEXT = 300;

const roleOf = (element) => element.getAttribute("role")?.trim().split(/\s/)[0];
const isEditor = (element) =>
  element.isContentEditable === true && !parentOf(element)?.isContentEditable;
const isDisabled = (element) =>
  element.matches(":disabled") || element.getAttribute("aria-disabled") === "true";
const isDeclaredControl = (element) =>
  element.matches(NATIVE_CONTROLS) || CONTROL_ROLES.has(roleOf(element)) || isEditor(element);
const isPageRoot = (element) => element === document.body || element === document.documentElement;
const hasPointer = (element) => styleOf(element).computed.cursor === "pointer";
const hasShortText = (element) =>
  visibleText(element, LONGEST_CLICKABLE_TEXT).length <= LONGEST_CLICKABLE_TEXT;

/** Whether only a listener or the cursor's shape says that the element takes clicks. */
function looksClickable(element) {
  if (isPageRoot(element) || (element.localName === "label" && element.control)) return false;
  if (hasPointer(element) && !hasPointer(parentOf(element))) {
    const wrapsControl = element.childElementCount === 1 && element.querySelector(NATIVE_CONTROLS);
    if (!wrapsControl || wrapsControl.textContent.trim() !== element.textContent.trim()) return true;
  }
  if (element.matches("li, tr")) {
    const list = element.closest("ul, ol, tbody");
    const table = element.closest("table");
    const delegated = clickListeners.has(list) || clickListeners.has(table);
    if (delegated && !element.querySelector(NATIVE_CONTROLS)) return true;
  }
  if (!clickListeners.has(element) || element.matches("ul, ol, table, tbody, form")) return false;
  if (element.querySelectorAll(NATIVE_CONTROLS).length > 3) return false;
  return hasShortText(element);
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
  const listens = hoverListeners.has(element);
  if (!(listens || element.matches(revealSelector)) || isPageRoot(element)) return false;
  const isPlain = !isDeclaredControl(element) && !element.querySelector(NATIVE_CONTROLS);
  const mayAppear = (node) =>
    node && !node.matches("script, style, option") && hidesItself(node) &&
    (/[\p{L}\p{N}]/u.test(node.textContent) || node.matches("button, :has(img, svg)"));
  const reveals = listens && isPlain
    ? !clickListeners.has(element)
    : [element.nextElementSibling, ...element.querySelectorAll("*")].some(mayAppear);
  return reveals && hasShortText(element);
}

/** The directions in which an element's content can still be scrolled. */
function scrollDirections(element) {
  const directions = [];
  if (element.scrollTop > 0) directions.push("up");
  if (element.scrollHeight - element.clientHeight - element.scrollTop > 4) directions.push("down");
  return directions;
}
