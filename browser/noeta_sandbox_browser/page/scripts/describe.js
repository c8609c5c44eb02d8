// An element's line: what it is, its name, its value and its state.

const LISTED_OPTIONS = 60;
const VALUE_CHARACTERS = 500;
const NAME_CHARACTERS = 100;
const LONGEST_COMPARED = 1000;
const DEFAULT_LABELS = { submit: "Submit", reset: "Reset" };
const BUTTON_INPUTS = new Set(["button", "submit", "reset", "image"]);

// Remembered, so that a "show password" toggle does not show it to the model.
const passwordFields = new WeakSet();
function isPassword(element) {
  // A combobox claims to be a new password only to keep the browser's suggestions away.
  const asksForOne = /-password\b/.test(element.autocomplete ?? "") && !isComboInput(element);
  const isMasked = styleOf(element).computed.webkitTextSecurity !== "none";
  if (isMasked || element.type === "password" || asksForOne) {
    passwordFields.add(element);
  }
  return passwordFields.has(element);
}

const generatedText = (element, part) =>
  getComputedStyle(element, part).content.match(/^"([^"\\]*)"$/)?.[1] ?? "";

function firstName(sources) {
  for (const source of sources) {
    // Icon fonts draw private-use characters, which mean nothing as text.
    const name = oneLine((source() || "").replace(/\p{Co}/gu, ""));
    if (name) return name;
  }
  return "";
}

/** The name that labels give an element, as opposed to its content. */
const givenName = memoized((element) => {
  if (!element.labels?.length && !element.matches("[aria-label], [aria-labelledby], [alt]")) return "";
  const labelIds = element.getAttribute("aria-labelledby")?.split(/\s+/) ?? [];
  // A label that is hidden from the eye still names its control.
  const textOf = (label) => label.ariaLabel || visibleText(label, LONGEST_COMPARED) ||
    (label.querySelector("select, textarea, style, script") ? "" : label.textContent);
  const textOfAll = (labels) => [...new Set(labels.filter(Boolean).map(textOf))].join(" ");
  return firstName([
    () => textOfAll(labelIds.map((id) => element.getRootNode().getElementById(id))),
    () => element.getAttribute("aria-label"),
    () => textOfAll([...(element.labels ?? [])]),
    () => element.getAttribute("alt"),
  ]);
});

/** The content as a screen reader speaks it: with labelled icons and clipped text, no ornaments. */
function spokenText(root) {
  let text = "";
  const collect = (element) => {
    const { display, visibility } = styleOf(element);
    if (element !== root) {
      if (display === "none" || element.ariaHidden === "true") return;
      const label = element.ariaLabel || (element.localName === "img" && element.alt);
      // A picture that its caption repeats is named once.
      if (label && root.textContent.includes(label) && !element.textContent) return;
      if (label && visibility === "visible") return void (text += ` ${label} `);
    }
    if (OPAQUE.has(element.localName) || /^(style|desc)$/.test(element.localName)) return;
    const gap = display !== "inline" || element.localName === "br" ? " " : "";
    text += gap;
    for (const child of childrenOf(element)) {
      if (text.length > LONGEST_COMPARED) break;
      if (child instanceof Element) collect(child);
      else if (child instanceof Text && visibility === "visible") text += child.data.replace(/\s+/g, " ");
    }
    text += gap;
  };
  collect(root);
  return text;
}

const accessibleName = memoized((element) => givenName(element) || firstName([
  () => element.localName === "input" && BUTTON_INPUTS.has(element.type) && element.value,
  () => isDeclaredControl(element) && !isEditor(element) && spokenText(element),
  () => !isEditor(element) && visibleText(element, isDeclaredControl(element) ? 100 : 300),
  () => element.getAttribute("placeholder") ?? element.getAttribute("aria-placeholder"),
  () => element.getAttribute("data-placeholder"),
  () => element.getAttribute("title"),
  () => element.localName === "input" && DEFAULT_LABELS[element.type],
  () => ["::before", "::after"].map((part) => generatedText(element, part)).join(""),
]));

/** The name with its spaces, where the page shows them. */
const spacedName = memoized((element) => {
  const name = accessibleName(element);
  const text = element.textContent;
  if (text === name || oneLine(text) !== name) return name;
  const keepsSpaces = styleOf(element).computed.whiteSpaceCollapse !== "collapse";
  const shown = keepsSpaces ? text : text.replace(/[ \t\n]+/g, " ").replace(/^ | $/g, "");
  return shown.replace(/[\s\x00-\x1f\x85]/g, " ");
});

/** Cuts texts to a limit. Those that would then read alike keep the place where they differ. */
function shortenApart(texts, limit) {
  const short = new Map();
  for (const alike of Map.groupBy(new Set(texts), (text) => clip(text, limit)).values()) {
    alike.sort().forEach((text, i) => {
      const partings = [alike[i - 1], alike[i + 1]].filter(Boolean).map((other) => {
        let shared = 0;
        while (text[shared] === other[shared]) shared++;
        return shared;
      });
      if (!partings.length) return short.set(text, clip(text, limit));
      const half = limit / 2;
      const from = Math.max(Math.max(...partings) - half / 2, half);
      short.set(text, `${text.slice(0, half)}…${clip(text.slice(Math.floor(from)), half)}`);
    });
  }
  return texts.map((text) => short.get(text));
}

/** The text just before a field, which is how a person tells what an unlabelled one is for. */
function precedingText(element) {
  for (const node of lineage(element).slice(0, 3)) {
    for (let before = node.previousSibling; before; before = before.previousSibling) {
      let text = before instanceof Text ? oneLine(before.data) : "";
      if (before instanceof Element) {
        const isAnotherRow = isRow(before) && before.querySelector(NATIVE_CONTROLS);
        if (isAnotherRow || before.matches(NATIVE_CONTROLS)) return "";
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
const identify = (element) => withMemos(() => {
  const words = [`<${clip(element.localName, 40)}>`];
  if (element.localName === "input") words.push(element.type);
  if (CONTROL_ROLES.has(roleOf(element)) || (roleOf(element) && isGridCell(element))) words.push(`role=${roleOf(element)}`);
  if (isEditor(element)) words.push("editable");
  const name = accessibleName(element);
  if (isBodyCell(element)) words.push(quote(name), `column=${quote(columnName(element))}`);
  else words.push(name ? quote(name) : fallbackLabel(element));
  return words.join(" ");
});

/** A label for each option of a select or datalist that no other of them has. */
function optionLabels(list) {
  const options = [...list.options].filter((option) => !option.hidden);
  const texts = shortenApart(options.map((option) => oneLine(option.label || (list.localName === "datalist" ? option.value : ""))), 50);
  const labels = new Map(options.map((option, i) => [option, texts[i]]));
  const group = (option) => option.closest("optgroup")?.label ?? "";
  for (const alike of Map.groupBy(options, (option) => labels.get(option)).values()) {
    if (alike.length === 1) continue;
    const clue = [group, (option) => option.value].map((read) => alike.map((o) => clip(oneLine(read(o)), 30)))
      .find((clues) => clues.every(Boolean) && new Set(clues).size === alike.length);
    alike.forEach((option, i) =>
      labels.set(option, `${labels.get(option)} ${clue ? `(${clue[i]})` : `#${i + 1}`}`.trim()));
  }
  return labels;
}

function listOptions(options) {
  const all = options.length ? optionLabels(options[0].closest("select, datalist")) : null;
  const labels = [];
  let room = 1500;
  for (const option of options.slice(0, LISTED_OPTIONS)) {
    const label = quote(all.get(option) ?? option.label);
    if ((room -= label.length + 2) < 0) break;
    labels.push(label);
  }
  const more = options.length - labels.length;
  return `[${labels.join(", ")}${more ? `, and ${more} more` : ""}]`;
}

const visibleOptions = (select) => [...select.options].filter((option) => !option.hidden);

function valueOf(element) {
  if (element instanceof HTMLSelectElement) {
    const labels = optionLabels(element);
    const chosen = [...element.selectedOptions].map((o) => labels.get(o) ?? o.label).join(", ");
    return `value=${quote(chosen)} options=${listOptions(visibleOptions(element))}`;
  }
  if (isDrawnEditor(element)) return "(an editor: type replaces all of its text)";
  if (isEditor(element)) return `value=${quote(element.innerText, VALUE_CHARACTERS)}`;
  if (!element.matches("input, textarea")) {
    const value = element.getAttribute("aria-valuetext") ?? element.getAttribute("aria-valuenow") ??
      (/^(combo|text)box$/.test(roleOf(element)) && givenName(element) && visibleText(element, 100));
    return value ? `value=${quote(value)}` : "";
  }
  if (isPassword(element)) return element.value ? "(filled, not shown)" : "(empty)";
  if (BUTTON_INPUTS.has(element.type) || element.matches("[type=checkbox], [type=radio]")) return "";
  if (element.type === "file") return `value=${quote([...element.files].map((f) => f.name).join())}`;
  // What is laid over an empty combobox may be its choice, or only a prompt.
  const face = !element.value && isComboInput(element) && faceOf(element);
  const overlaid = face && visibleText(face, 100, (node) => node.matches("label, legend, button"));
  if (overlaid && overlaid !== accessibleName(element)) return `shows=${quote(overlaid)}`;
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
  "aria-sort": { ascending: "ascending", descending: "descending" },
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
