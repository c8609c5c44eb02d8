// Runs in the page's own world, before its scripts. The clipboard may hold what another site
// copied, so only the sandbox's own pages may read it. Chromium's permission cannot draw that line:
// our world needs it in every page, to say what was copied. A pressed Control+V pastes anywhere.

(() => {
  const isOwn = location.protocol === "file:" ||
    /^https?:\/\/(localhost|127\.0\.0\.1|\[::1\])(:\d+)?$/.test(origin);
  if (isOwn || !globalThis.Clipboard) return;
  for (const name of ["read", "readText"]) {
    Clipboard.prototype[name] = () => Promise.reject(
      new DOMException("Read permission denied. Paste with Control+V.", "NotAllowedError"),
    );
  }
})();
