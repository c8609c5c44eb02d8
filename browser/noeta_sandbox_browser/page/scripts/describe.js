// An element's line: what it is, its name, its value and its state.

const LISTED_OPTIONS = 60;
const VALUE_CHARACTERS = 500;
const ROWS = "tr, li, article, [role=row], [role=listitem]";
const DEFAULT_LABELS = { submit: "Submit", reset: "Reset" };
const BUTTON_INPUTS = new Set(["button", "submit", "reset", "image"]);

// Remembered, so that a "show password" toggle does not show it to the model.
const passwordFields = new WeakSet();
function isPassword(element) {
  const isMasked = styleOf(element).computed.webkitTextSecurity !== "none";
  if (isMasked || element.type === "password" || /-password\b/.test(element.autocomplete ?? "")) {
    passwordFields.add(element);
  }
  return passwordFields.has(element);
}

const generatedText = (element, part) =>
  getComputedStyle(element, part).content.match(/^"([^"\\]*)"$/)?.[1] ?? "";

function accessibleName(element) {
  const textOf = (nodes) => nodes.map((node) => node && visibleText(node, 100)).join(" ");
  const labelIds = element.getAttribute("aria-labelledby")?.split(/\s+/) ?? [];
  const sources = [
    () => textOf(labelIds.map((id) => element.getRootNode().getElementById(id))),
    () => element.getAttribute("aria-label"),
    () => textOf([...(element.labels ?? [])]),
    () => element.getAttribute("alt"),
    () => element.localName === "input" && BUTTON_INPUTS.has(element.type) && element.value,
    () => !isEditor(element) && visibleText(element, 100),
    () => element.getAttribute("placeholder") ?? element.getAttribute("data-placeholder"),
    () => element.getAttribute("title"),
    () => element.localName === "input" && DEFAULT_LABELS[element.type],
    () => ["::before", "::after"].map((part) => generatedText(element, part)).join(""),
  ];
  for (const source of sources) {
    const name = oneLine(source() || "");
    // Icon fonts draw private-use characters, which mean nothing as text.
    if (/[^\p{Co}\s]/u.test(name)) return name;
  }
  return "";
}

/** The text just before a field, which is how a person tells what an unlabelled one is for. */
function precedingText(element) {
  for (const node of lineage(element).slice(0, 3)) {
    for (let before = node.previousSibling; before; before = before.previousSibling) {
      let text = before instanceof Text ? oneLine(before.data) : "";
      if (before instanceof Element) {
        if (before.matches(NATIVE_CONTROLS)) return "";
        if (isShown(before)) text = visibleText(before, 60);
      }
      if (text) return text;
    }
  }
  return "";
}

/** What a style sheet draws in an element with no content: a picture, or a patch of colour. */
function paintOf(element) {
  if (element.childElementCount || OPAQUE.has(element.localName) || isEditor(element)) return "";
  const style = styleOf(element).computed;
  const picture = `${style.content} ${style.backgroundImage}`.match(/url\("(.*?)"\)/)?.[1];
  if (picture) return picture.startsWith("data:") ? "" : `icon=${quote(picture.split("/").pop(), 40)}`;
  const colour = element instanceof SVGGeometryElement ? style.fill : style.backgroundColor;
  return colour.startsWith("rgb(") ? `color=${quote(colour)}` : "";
}

/** Clues to the purpose of an element that has no name. */
function fallbackLabel(element) {
  const inner = element.querySelector("[aria-label], [title], title");
  const innerName = inner?.ariaLabel || inner?.getAttribute("title") || inner?.textContent;
  if (innerName) return quote(innerName);
  if (element.matches(":not(svg *)") && !OPAQUE.has(element.localName) && !isEditor(element)) {
    const unseen = element.matches("a, button") && oneLine(element.textContent);
    if (unseen && /[^\p{Co}\s]/u.test(unseen)) return quote(unseen);
  }
  const clues = [];
  const before = element.matches("input, select, textarea") && precedingText(element);
  if (before) clues.push(`after ${quote(before, 60)}`);
  const icon = element.matches("img") ? element : element.querySelector("img, use, [class]");
  const source = icon?.getAttribute("src") ?? icon?.getAttribute("href");
  if (source && !source.startsWith("data:")) clues.push(`icon=${quote(source.split("/").pop(), 40)}`);
  else if (icon?.getAttribute("class")) clues.push(`icon=${quote(icon.getAttribute("class"), 40)}`);
  else if (paintOf(element)) clues.push(paintOf(element));
  const attribute = ["name", "id", "href", "class"].find((name) => element.getAttribute(name));
  if (attribute) clues.push(`${attribute}=${quote(element.getAttribute(attribute), 60)}`);
  return clues.join(" ") || "(no label)";
}

/** What the element is and is called: the part of its line that twins share. */
function identify(element) {
  const words = [`<${clip(element.localName, 40)}>`];
  if (element.localName === "input") words.push(element.type);
  if (CONTROL_ROLES.has(roleOf(element))) words.push(`role=${roleOf(element)}`);
  if (isEditor(element)) words.push("editable");
  const name = accessibleName(element);
  words.push(name ? quote(name) : fallbackLabel(element));
  return words.join(" ");
}

function listOptions(options) {
  const labels = options.slice(0, LISTED_OPTIONS).map((option) => quote(option.label, 50));
  const more = options.length - labels.length;
  return `[${clip(labels.join(", "), 1500)}${more ? `, and ${more} more` : ""}]`;
}

const visibleOptions = (select) => [...select.options].filter((option) => !option.hidden);

function valueOf(element) {
  if (element instanceof HTMLSelectElement) {
    const chosen = [...element.selectedOptions].map((option) => option.label).join(", ");
    return `value=${quote(chosen)} options=${listOptions(visibleOptions(element))}`;
  }
  if (isEditor(element)) return `value=${quote(element.innerText, VALUE_CHARACTERS)}`;
  if (!element.matches("input, textarea")) {
    const value = element.getAttribute("aria-valuetext") ?? element.getAttribute("aria-valuenow");
    return value ? `value=${quote(value)}` : "";
  }
  if (isPassword(element)) return element.value ? "(filled, not shown)" : "(empty)";
  if (BUTTON_INPUTS.has(element.type) || element.matches("[type=checkbox], [type=radio]")) return "";
  if (element.type === "file") return `value=${quote([...element.files].map((f) => f.name).join())}`;
  const words = [`value=${quote(element.value, VALUE_CHARACTERS)}`];
  if (element.type === "range") {
    words.push(`min=${quote(element.min || "0")} max=${quote(element.max || "100")}`);
  }
  if (element.list) words.push(`suggestions=${listOptions([...element.list.options])}`);
  return words.join(" ");
}

const ARIA_STATES = {
  "aria-checked": { true: "checked", false: "unchecked", mixed: "mixed" },
  "aria-expanded": { true: "expanded", false: "collapsed" },
  "aria-pressed": { true: "pressed" },
  "aria-selected": { true: "selected" },
  "aria-current": { true: "current", page: "current", step: "current" },
  "aria-invalid": { true: "invalid" },
};

function stateOf(element) {
  const words = [valueOf(element)];
  if (element.matches("input[type=checkbox], input[type=radio]")) {
    words.push(element.indeterminate ? "mixed" : element.checked ? "checked" : "unchecked");
  }
  if (element.matches("details > summary")) {
    words.push(element.parentElement.open ? "expanded" : "collapsed");
  }
  for (const [attribute, states] of Object.entries(ARIA_STATES)) {
    const value = element.getAttribute(attribute);
    if (Object.hasOwn(states, value)) words.push(states[value]);
  }
  if (isDisabled(element)) words.push("disabled");
  if (element.readOnly === true) words.push("readonly");
  if (element.required === true) words.push("required");
  if (element.multiple === true) words.push("multiple");
  // Chromium's own complaint is a bubble outside the page. "required" covers an empty field.
  if (element.matches(":user-invalid") && !element.validity.valueMissing) {
    words.push(`invalid=${quote(element.validationMessage, 150)}`);
  }
  return [...new Set(words)].filter(Boolean).join(" ");
}

/** The text of the row or card that an element belongs to. */
const contextOf = memoized((element) => {
  const skip = (node) => node === element || node.matches("button, [role=button]");
  const ancestors = lineage(element).slice(1, 7).filter((node) => !isPageRoot(node));
  const row = ancestors.find((node) => node.matches(ROWS));
  for (const container of row ? [row, ...ancestors] : ancestors) {
    const text = visibleText(container, 80, skip);
    if (/[\p{L}\p{N}]/u.test(text)) return text;
  }
  return "";
});
