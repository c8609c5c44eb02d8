// Fields that take the input while something else is drawn for them: that drawing is their face.

const isOutOfSight = (field) =>
  !isShown(field) || field.offsetWidth <= 2 || field.offsetHeight <= 2 ||
  styleOf(field).computed.opacity === "0";
const takesCode = (field) => field.localName === "textarea" || Boolean(field.editContext);
const isRange = (field) => field.localName === "input" && field.type === "range";
const isComboInput = (field) => field.localName === "input" && roleOf(field) === "combobox";

const boxAround = (field) => lineage(field).slice(1, 5).find((node) =>
  !isPageRoot(node) && node.offsetWidth > 8 && node.offsetHeight > 2 && isShown(node));

/** A code editor draws its own text and caret, and shows the text cursor over them. */
function editorAround(field) {
  if (field.tabIndex < 0 || field.ariaHidden === "true") return null;
  const box = boxAround(field);
  if (!box || [...box.querySelectorAll("input, textarea")].some((f) => f.form && f !== field)) {
    return null;
  }
  const showsCaret = (node) =>
    !node.matches("input, textarea") && styleOf(node).computed.cursor === "text";
  return [box, ...box.querySelectorAll("div")].slice(0, 2000).some(showsCaret) ? box : null;
}

/** The box in which a combobox's chosen value is laid over its input. */
function frameAround(input) {
  const holdsOnlyIt = (node) => !isPageRoot(node) && node.offsetHeight <= input.offsetHeight + 24 &&
    node.offsetWidth <= input.offsetWidth + 80 && node.querySelectorAll("input, select").length === 1;
  return lineage(input).slice(1, 4).findLast(holdsOnlyIt) ?? null;
}

function faceOf(field) {
  if (isComboInput(field)) return frameAround(field);
  if (!takesCode(field) && !isRange(field)) return null;
  if (!field.checkVisibility({ visibilityProperty: true }) || !isOutOfSight(field)) return null;
  return (isRange(field) ? boxAround(field) : editorAround(field)) ?? null;
}

const isDrawnEditor = (field) => Boolean(field.editContext || (takesCode(field) && faceOf(field)));

/** The field with a face that the element is, or that it hides. */
function facedField(element) {
  const hidesOne = element instanceof HTMLElement && hidesSubtree(element) &&
    styleOf(element).display !== "none";
  const field = (hidesOne && element.querySelector("textarea, input[type=range]")) || element;
  return (takesCode(field) || isRange(field)) && faceOf(field) && !field.closest("[inert]")
    ? field
    : null;
}
