// Ids for the elements that were listed. An id is never given to a second element.

const STALE = "is no longer on the page as it was listed. Extract again for current numbers.";

const records = [];
const latestRecords = new WeakMap();

const linkTarget = (element) =>
  element.localName === "a" || element.localName === "area" ? element.getAttribute("href") : null;

// Frameworks reuse a row's nodes for other data: the same button then deletes something else.
const meansTheSame = (record, element) =>
  record.href === linkTarget(element) && (!record.context || record.context === contextOf(element));

/** `context` is the text that alone tells the element from its twins, if there is any. */
function register(element, context) {
  let record = latestRecords.get(element);
  if (!record || !meansTheSame(record, element)) {
    record = { id: records.length, element: new WeakRef(element), href: linkTarget(element) };
    records.push(record);
    latestRecords.set(element, record);
  }
  record.context ||= context;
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
