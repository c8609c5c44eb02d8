// Compares the page before and after an action.

// Whether text is really seen is slow to tell. Beyond so many texts, one that goes is not quoted.
const CHECKED_TEXTS = 1500;
const QUOTED_TEXTS = 8;
// A popover or a style sheet can show these with no change to the markup.
const SEEN_WITHOUT_TEXT = new Set("a button iframe img input select svg textarea".split(" "));

let pageBefore = null;

const showsText = (element) => isShown(element) && paintsText(element) && !isMasked(element);

function ownText(element) {
  let text = "";
  for (const node of childrenOf(element)) {
    if (node instanceof Text) text += node.data;
  }
  return text.trim();
}

function fieldState(field) {
  const chosen = [...(field.selectedOptions ?? [])].map((option) => option.index);
  return `${field.checked} ${field.indeterminate} ${chosen} ${field.value}`;
}

function survey() {
  const texts = [];
  const fields = new Map();
  const roots = [];
  const things = [];
  for (const element of allElements()) {
    const tag = element.localName;
    if (shadowOf(element)) roots.push(shadowOf(element));
    if (tag === "input" || tag === "textarea" || tag === "select") {
      fields.set(element, fieldState(element));
    }
    if (SEEN_WITHOUT_TEXT.has(tag) && element.checkVisibility({ visibilityProperty: true })) {
      things.push(element);
    }
    const text = !OPAQUE.has(tag) && ownText(element);
    if (!text) continue;
    const isChecked = texts.length < CHECKED_TEXTS;
    const isSeen = isChecked ? showsText(element) : element.checkVisibility({ visibilityProperty: true });
    if (isSeen) texts.push({ element, text, isChecked });
  }
  return { texts, fields, roots, things };
}

function rememberPage() {
  hearAlerts();
  pageBefore?.observer.disconnect();
  const page = { ...withMemos(survey), hasMutated: false, observer: null };
  page.observer = new MutationObserver(() => (page.hasMutated = true));
  for (const root of [document, ...page.roots]) {
    page.observer.observe(root, ALL_CHANGES);
    alertObserver.observe(root, ALL_CHANGES);
  }
  pageBefore = page;
}

/** The entries of `texts` that `others` lacks, twins counted. */
function surplus(texts, others) {
  const counts = new Map();
  for (const { text } of others) counts.set(text, (counts.get(text) ?? 0) + 1);
  return texts.filter(({ text }) => counts.set(text, (counts.get(text) ?? 0) - 1).get(text) < 0);
}

function pageChanges() {
  const before = pageBefore;
  pageBefore = null;
  before.observer.disconnect();
  reportAlerts();
  return withMemos(() => {
    const after = survey();
    const sample = (entries, isSeen) => ({
      count: entries.length,
      texts: entries.slice(0, QUOTED_TEXTS * 10).filter(isSeen).slice(0, QUOTED_TEXTS)
        .map(({ text }) => clip(oneLine(text), 200)),
    });
    const fields = [...after.fields.keys()].filter(
      (field) => before.fields.has(field) && before.fields.get(field) !== after.fields.get(field),
    );
    return {
      shown: sample(surplus(after.texts, before.texts), ({ element }) => showsText(element)),
      gone: sample(surplus(before.texts, after.texts), ({ isChecked }) => isChecked),
      reordered: after.texts.some(({ text }, i) => text !== before.texts[i]?.text),
      fields: fields.length,
      focusedField: fields.some((field) => field.matches(":focus")),
      showsOthers: after.things.length !== before.things.length ||
        after.things.some((element, i) => element !== before.things[i]),
      mutated: before.hasMutated,
      draws: Boolean(document.querySelector("canvas, video")),
    };
  });
}
