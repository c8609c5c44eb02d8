// The only script in the page's own world. It tells settle.js whether a short timer, such as an
// autocomplete's debounce, is still to fire. A page that meddles can only change a bounded wait.
(() => {
  const LONGEST_DELAY_MS = 1000;
  const pending = new Map();
  const now = Date.now;
  // A timer set by a timer dates from the first of its chain, so polling is never waited for.
  let chain = null;

  window.setTimeout = new Proxy(setTimeout, {
    apply(setTimer, _, [callback, delay, ...rest]) {
      if (typeof callback !== "function") return setTimer(callback, delay, ...rest);
      const link = { startedAt: chain?.startedAt ?? now(), depth: (chain?.depth ?? 0) + 1 };
      const id = setTimer(() => {
        pending.delete(id);
        chain = link;
        try {
          callback.apply(window, rest);
        } finally {
          chain = null;
        }
      }, delay);
      if (!(delay > LONGEST_DELAY_MS) && link.depth <= 2) pending.set(id, link.startedAt);
      return id;
    },
  });
  for (const name of ["clearTimeout", "clearInterval"]) {
    window[name] = new Proxy(window[name], {
      apply(clearTimer, _, [id]) {
        pending.delete(id);
        clearTimer(id);
      },
    });
  }
  addEventListener("noeta-timers", (/** @type {CustomEvent} */ event) => {
    if ([...pending.values()].some((at) => at >= event.detail)) event.preventDefault();
  });
})();
