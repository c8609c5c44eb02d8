// Waits until the page has stopped reacting.

const TICK_MS = 10;
// Longer than the gap between two steps of a script-driven animation.
const QUIET_MS = 30;
// A ticker or a carousel never falls quiet.
const RESTLESS_MS = 700;

const tick = () => new Promise((resolve) => setTimeout(resolve, TICK_MS));

/** A frame that is out of sight is never painted, hence the timer. */
const nextFrame = () => new Promise((resolve) => {
  requestAnimationFrame(resolve);
  setTimeout(resolve, 100);
});

function watchChanges() {
  const changes = { count: 0, at: performance.now(), stop: () => observer.disconnect() };
  const observer = new MutationObserver(() => {
    changes.count++;
    changes.at = performance.now();
  });
  observer.observe(document, ALL_CHANGES);
  return changes;
}

const isAnimating = () => document.getAnimations().some(
  (animation) => animation.playState === "running" &&
    Number(animation.effect.getComputedTiming().endTime) <= RESTLESS_MS,
);

// Answered by timers.js, in the page's own world.
const hasTimersSince = (since) =>
  !dispatchEvent(new CustomEvent("noeta-timers", { detail: since, cancelable: true }));

/** A page that has just been given input counts as changing; one that has just loaded does not. */
async function settle(since, limitMs, hadInput) {
  hearAlerts();
  const changes = watchChanges();
  if (!hadInput) changes.at = -Infinity;
  const start = performance.now();
  for (;;) {
    await tick();
    const now = performance.now();
    const isChanging = now - changes.at < QUIET_MS || isAnimating();
    const isBusy = hasTimersSince(since) || (isChanging && now - start < RESTLESS_MS);
    if (!isBusy || now - start > limitMs) break;
  }
  changes.stop();
}
