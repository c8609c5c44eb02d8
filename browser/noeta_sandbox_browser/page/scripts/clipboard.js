// Only a secure page, such as one on loopback, can reach the clipboard.

async function clipboardText() {
  return (await navigator.clipboard?.readText().catch(() => null))?.slice(0, 20001) ?? null;
}
