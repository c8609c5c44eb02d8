// Takes in what only the DevTools protocol can see: closed shadow roots and event listeners.

const clickListeners = new WeakSet();
const LISTENERS = {
  click: clickListeners,
  hover: new WeakSet(),
  double: new WeakSet(),
  wheel: new WeakSet(),
  drop: new WeakSet(),
  everything: new WeakSet(),
};
let census = [];

function takeCensus() {
  census = [...allElements()];
  return census;
}

function adoptRoots(...roots) {
  for (const root of roots) closedRoots.set(root.host, root);
}

/** Each target is an element, or its position in the last census. */
function noteListeners(kinds, ...targets) {
  targets.forEach((target, i) => {
    const element = typeof target === "number" ? census[target] : target;
    LISTENERS[kinds[i]].add(element);
  });
  census = [];
}

const currentDocument = () => [document];
