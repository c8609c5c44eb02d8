// Puts values into form fields, or readies them for the keyboard.

// These have a picker instead of a caret, and typed digits would land in the wrong segment.
const PICKER_FORMATS = {
  date: "a date such as 2031-04-15",
  time: "a time such as 14:30",
  "datetime-local": "a date and time such as 2031-04-15T14:30",
  month: "a month such as 2031-04",
  week: "a week such as 2031-W16",
  color: "a colour such as #ff8800",
  range: "a number that fits its min, max and step",
};
const TEXT_INPUTS = new Set(["text", "search", "email", "url", "tel", "password", "number"]);

const KEY_NAMES =
  /^\s*((Arrow(Up|Down|Left|Right)|Page(Up|Down)|Home|End|Enter|Space|Escape)(\s+|$)){1,100}$/;

function announceChange(element) {
  element.dispatchEvent(new Event("input", { bubbles: true, composed: true }));
  element.dispatchEvent(new Event("change", { bubbles: true }));
}

function findOption(select, label) {
  const options = visibleOptions(select);
  const wanted = oneLine(label);
  const lowered = (option) => oneLine(option.label).toLowerCase();
  const labels = optionLabels(select);
  const listed = options.find((option) => labels.get(option) === wanted);
  const alike = options.filter((option) => oneLine(option.label) === wanted);
  if (!listed && alike.length > 1) {
    throw new Refusal(`has several options ${quote(label)}. Type one of: ${listOptions(alike)}`);
  }
  return (
    listed ?? alike[0] ??
    options.find((option) => lowered(option) === wanted.toLowerCase()) ??
    options.find((option) => option.value === label)
  );
}

function choose(select, text) {
  const isList = select.multiple && !findOption(select, text);
  const chosen = (isList ? text.split(/[,\n]/).filter(oneLine) : [text]).map((label) => {
    const option = findOption(select, label);
    if (option?.matches(":disabled")) throw new Refusal(`has ${quote(label)} disabled.`);
    if (option) return option;
    const all = visibleOptions(select);
    const near = all.filter((o) => o.label.toLowerCase().includes(oneLine(label).toLowerCase()));
    throw new Refusal(`has no option ${quote(label)}. Try: ${listOptions(near.length ? near : all)}`);
  });
  select.focus();
  select.selectedIndex = -1;
  for (const option of chosen) option.selected = true;
  announceChange(select);
}

function pick(input, text) {
  const trial = input.cloneNode();
  trial.value = text;
  const isAccepted = {
    range: text !== "" && Number(trial.value) === Number(text),
    color: trial.value === text.toLowerCase(),
  }[input.type] ?? (trial.value !== "" || text === "");
  if (!isAccepted) throw new Refusal(`takes ${PICKER_FORMATS[input.type]}, not ${quote(text)}.`);
  input.focus();
  input.value = text;
  announceChange(input);
}

function takeFocus(element) {
  element.focus();
  const focused = element.getRootNode().activeElement;
  if (!focused || !isWithin(focused, element)) {
    throw new Refusal("did not take the keyboard focus. Click it, then extract again.");
  }
}

function placeCaret(element, selectAll) {
  takeFocus(element);
  if (isDrawnEditor(element)) return;
  if (element.isContentEditable) getSelection().selectAllChildren(element);
  else element.select();
  if (!selectAll) getSelection().modify("move", "forward", "documentboundary");
}

function textKind(element) {
  if (isDrawnEditor(element)) return "drawn";
  if (element.isContentEditable) return "editable";
  if (element.localName === "textarea") return "textarea";
  return element.localName === "input" && TEXT_INPUTS.has(element.type) ? "line" : null;
}

const takesText = (id) => Boolean(textKind(lookUp(id))) || lookUp(id).matches("input, select");

/** Whether text for this element goes into an editor that a double click has yet to open. */
function isClosedCell(id, text) {
  const cell = lookUp(id);
  if (!withMemos(() => isBodyCell(cell)) || textKind(cell) || KEY_NAMES.test(text)) return false;
  if (cell.ariaReadOnly === "true") throw new Refusal("is read-only.");
  return true;
}

/** The field that has the focus, if it lies in or over the cell. */
function cellEditor(id) {
  const cell = nodeOf(id);
  const field = cell.getRootNode().activeElement;
  const [a, b] = [cell, field ?? cell].map((element) => element.getBoundingClientRect());
  const overlaps = a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  if (field && isField(field) && overlaps) return register(field);
  throw new Refusal("was double-clicked, and opened no field to type into. Extract to see the page.");
}

async function sliderValue(id) {
  await nextFrame();
  const slider = nodeOf(id);
  const value = Number(isRange(slider) ? slider.value : slider.ariaValueNow);
  return Number.isFinite(value) ? value : 0;
}

/** A styled slider may report its value only when a key or the mouse lets go of it. */
function beginSlide(slider, text) {
  const goal = Number(text);
  let nudge = [];
  if (isRange(slider)) {
    pick(slider, text);
    nudge = goal > Number(slider.min) ? ["ArrowDown", "ArrowUp"] : ["ArrowUp", "ArrowDown"];
  } else if (goal < Number(slider.ariaValueMin ?? goal) || goal > Number(slider.ariaValueMax ?? goal)) {
    const [min, max] = [slider.ariaValueMin, slider.ariaValueMax].map((end) => quote(end ?? "any"));
    throw new Refusal(`takes a number from ${min} to ${max}, not ${quote(text)}.`);
  }
  takeFocus(slider);
  return { needs: "slide", goal, nudge };
}

/** Does what can be done here, and names in `needs` what is left to the caller. */
function beginFill(id, text, clear) {
  const element = lookUp(id);
  const type = element.localName === "input" ? element.type : null;
  if (isDisabled(element)) throw new Refusal("is disabled.");
  if (element.readOnly) throw new Refusal("is read-only. Clicking it may open a picker.");
  if (!surfacesOf(element).some(isShown)) {
    throw new Refusal("is not visible now. Extract again to see what is.");
  }
  const cover = coverOver(element);
  if (cover) throw coveredBy(cover);

  const result = { label: identify(element), needs: null, multiple: element.multiple === true };
  if (type === "file") return { ...result, needs: "files" };
  const slides = isRange(element) ? faceOf(element) : !type && element.ariaValueNow !== null;
  if (slides && !textKind(element) && text.trim() && Number.isFinite(Number(text))) {
    return { ...result, ...beginSlide(element, text.trim()) };
  }
  if (element instanceof HTMLSelectElement) choose(element, text);
  else if (Object.hasOwn(PICKER_FORMATS, type)) pick(element, text.trim());
  else if (textKind(element)) {
    if (type === "number" && !Number.isFinite(Number(text))) {
      throw new Refusal(`takes a number, not ${quote(text)}.`);
    }
    placeCaret(element, clear);
    return { ...result, needs: "keys", kind: textKind(element), isSecret: isPassword(element) };
  } else if (element.tabIndex >= 0 && KEY_NAMES.test(text)) {
    takeFocus(element);
    result.needs = "presses";
  } else {
    const keys = element.tabIndex >= 0 ? ', or type key names such as "ArrowRight ArrowRight"' : "";
    throw new Refusal(`is ${result.label}, which takes no text. Click it instead${keys}.`);
  }
  return result;
}

/** What the field holds now: the page may have cut or reformatted what was typed. */
function filledValue(id) {
  return valueOf(nodeOf(id)).replace(/ (options|suggestions)=\[.*\]$/, "");
}
