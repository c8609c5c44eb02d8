// Ids for the elements that were listed. An id means one element, with its name and its row:
// frameworks reuse nodes for other data, and the same button then deletes something else.

const STALE = "is no longer on the page as it was listed. Extract again for current numbers.";

const records = [];
const latestRecords = new WeakMap();

const linkTarget = (element) =>
  element.localName === "a" || element.localName === "area" ? element.getAttribute("href") : null;
/** Whether the element's address alone says what it does. */
const leadsSomewhere = (element) => /^(?!javascript:)../i.test(linkTarget(element) ?? "");
const textsOf = (pieces) => pieces.map(({ text }) => text);
const areEqual = (some, others) =>
  some.length === others.length && some.every((text, i) => text === others[i]);

/** A field is not renamed by its value or its hint, nor a scrolling box by what it shows. */
const lastingName = (element) =>
  isField(element) || /^(combo|text)box$/.test(roleOf(element))
    ? givenName(element) || (BUTTON_INPUTS.has(element.type) ? element.value : "")
    : spacedName(element);

const meansTheSame = (record, element) => withMemos(() => {
  if (record.href !== linkTarget(element)) return false;
  if (record.name === undefined) return true;
  if (record.keys !== keysOf(element, record.scope)) return false;
  const seconds = (performance.now() - record.time) / 1000;
  const name = lastingName(element);
  const pieces = record.scope ? rowPieces(element, record.scope) : [];
  const isSameRow = (other) => areEqual(other.row, textsOf(pieces));
  if (name === record.name && isSameRow(record)) return true;
  // A near match counts only if it fits nothing else that was listed with it.
  const fits = (other) => other.name !== undefined && onlyTicked(other.name, name, seconds) &&
    (isSameRow(other) || resembles(other.row, pieces, seconds));
  return fits(record) && !record.peers.some((other) => other !== record && fits(other));
});

function remember(record, element) {
  record.name = lastingName(element);
  record.row = record.scope ? textsOf(rowPieces(element, record.scope)) : [];
  record.keys = keysOf(element, record.scope);
  record.time = performance.now();
}

/** `listing` is given for what acts on data: where its row is, and the records listed with it. */
function register(element, listing) {
  let record = latestRecords.get(element);
  if (!record || !meansTheSame(record, element)) {
    record = { id: records.length, element: new WeakRef(element), href: linkTarget(element) };
    records.push(record);
    latestRecords.set(element, record);
  }
  if (listing && record.peers !== listing.peers) {
    record.scope = listing.scope ?? record.scope;
    record.peers = listing.peers;
    record.peers.push(record);
    remember(record, element);
    if (record.scope) watchTicks(element.getRootNode());
  }
  return record.id;
}

/** The listed element, whatever has become of its surroundings. */
function nodeOf(id) {
  const element = records[id].element.deref();
  if (!isOnPage(element)) throw new Refusal(STALE);
  return element;
}

function lookUp(id) {
  const element = nodeOf(id);
  if (!meansTheSame(records[id], element)) throw new Refusal(STALE);
  return element;
}

/** Whether an action changed the element's own row, rather than put another in its place. */
function keptItsRow(record, row, others) {
  if (areEqual(record.row, row)) return true;
  const kept = record.row.filter((text) => row.includes(text));
  const rivals = others.filter((other) => other.name === record.name);
  // A table's row is known by its first cell, and another by its first words.
  const isInTable = record.element.deref().closest("tr, [role=row]");
  const lead = (texts) => texts.find((text) => isInTable || /\p{L}/u.test(text));
  return lead(record.row) === lead(row) &&
    !rivals.some((other) => kept.every((text) => other.row.includes(text))) &&
    rivals.every((other) => isOnPage(other.element.deref()) && meansTheSame(other, other.element.deref()));
}

/** Whether a new name is a toggle's or a counter's, rather than that of the next in a list. */
function keptItsPurpose(record, name, others) {
  if (name === record.name) return true;
  if (record.scope && !record.row.length) return false;
  const firstWord = (text) => text.split(" ")[0];
  const isKin = (other) => other.name === name ||
    (firstWord(name) === firstWord(record.name) && firstWord(other.name) === firstWord(name));
  return !others.some((other) => areEqual(other.row, record.row) && isKin(other));
}

/** Lets an id outlast what its own action did to the element. Returns what is new about it. */
const followAction = (id) => withMemos(() => {
  const record = records[id];
  const element = nodeOf(id);
  if (record.name === undefined || record.href !== linkTarget(element)) return "";
  if (record.keys !== keysOf(element, record.scope)) return "";
  const others = record.peers.filter((other) => other !== record);
  const name = lastingName(element);
  const row = record.scope ? textsOf(rowPieces(element, record.scope)) : [];
  if (!keptItsRow(record, row, others) || !keptItsPurpose(record, name, others)) return "";

  const news = [
    name !== record.name && name && quote(name),
    !areEqual(record.row, row) && `in ${quote(rowText(element, record.scope, 80), 80)}`,
  ];
  remember(record, element);
  const nodes = record.scope ? rowNodes(element, record.scope) : [];
  for (const other of others) {
    const mate = other.element.deref();
    const sharesRow = other.scope && isOnPage(mate) && nodes.length &&
      areEqual(rowNodes(mate, other.scope), nodes);
    if (sharesRow && lastingName(mate) === other.name) remember(other, mate);
  }
  return news.filter((words) => words && words !== 'in ""').join(" ");
});
