// Reports what live regions say as they say it, since a toast is gone by the next extract.

const LIVE_REGION = "[role=alert], [role=status], [role=log], output, " +
  "[aria-live=polite], [aria-live=assertive]";
const ALERT_CHARACTERS = 200;
// A toast fades in, so a region that shows nothing yet gets more looks.
const ALERT_LOOKS_MS = [0, 60, 250, 700];
const ALL_CHANGES = { subtree: true, childList: true, attributes: true, characterData: true };

const lastAlerts = new WeakMap();
const stirredRegions = new Set();
const regionKeys = new WeakMap();
let alertTimers = [];

function keyOf(region) {
  if (!regionKeys.has(region)) regionKeys.set(region, Math.random());
  return regionKeys.get(region);
}

/** Text that is meant for screen readers alone is hidden text, and stays unsaid. */
function reportAlerts() {
  withMemos(() => {
    for (const region of stirredRegions) {
      const isSeen = isOnPage(region) && isShown(region);
      // An inner region speaks for itself.
      const skip = (element) => element.matches(LIVE_REGION) || isMasked(element);
      const text = isSeen && !isMasked(region) ? visibleText(region, ALERT_CHARACTERS, skip) : "";
      if (text && text !== lastAlerts.get(region)) {
        globalThis["reportAlert"]?.(`${keyOf(region)} ${text}`);
      }
      lastAlerts.set(region, text);
      if (text || !isOnPage(region)) stirredRegions.delete(region);
    }
  });
}

const isMasked = (element) => styleOf(element).computed.webkitTextSecurity !== "none";

function stirRegions(regions) {
  if (!regions.length) return;
  for (const region of regions) stirredRegions.add(region);
  // The first look is not put off, or a busy page would never get one.
  alertTimers.slice(1).forEach(clearTimeout);
  alertTimers = ALERT_LOOKS_MS.map((delay) => setTimeout(reportAlerts, delay));
}

const regionsIn = (root) => [...Element.prototype.querySelectorAll.call(root, LIVE_REGION)];

const alertObserver = new MutationObserver((mutations) => {
  const touched = new Set();
  const revealed = new Set();
  for (const { type, target, addedNodes } of mutations) {
    touched.add(target instanceof Element ? target : parentOf(target));
    for (const node of type === "attributes" ? [target] : addedNodes) revealed.add(node);
  }
  const elements = (nodes) => [...nodes].filter((node) => node instanceof Element);
  const around = elements([...touched, ...revealed]).map(
    (element) => Element.prototype.closest.call(element, LIVE_REGION),
  );
  stirRegions([...around.filter(Boolean), ...elements(revealed).flatMap(regionsIn)]);
});

let hearsAlerts = false;

/** Starts with the alerts that the page came with. Its other regions have announced nothing yet. */
function hearAlerts() {
  if (hearsAlerts || !document.documentElement) return;
  hearsAlerts = true;
  alertObserver.observe(document, ALL_CHANGES);
  withMemos(() => {
    for (const region of regionsIn(document.documentElement)) {
      if (region.matches("[role=alert], [aria-live=assertive]")) stirredRegions.add(region);
      else if (isShown(region)) lastAlerts.set(region, visibleText(region, ALERT_CHARACTERS));
    }
  });
  reportAlerts();
}
