// Runs in the page's own world, on the object that a user's script gave: its JSON, or null if
// that is longer than the limit.

// deno-lint-ignore no-unused-vars
async function evaluated(limit) {
  "use strict";
  let result = await this;
  if (typeof result === "function") result = await result();
  const json = JSON.stringify(result, (_key, value) => {
    // JSON would pass each of these off as an empty object.
    if (value instanceof Node) {
      throw new TypeError("A DOM node is not JSON. Return a property of it, such as outerHTML.");
    }
    if (value instanceof Map) return Object.fromEntries(value);
    if (value instanceof Set) return [...value];
    return value instanceof Error ? String(value) : value;
  }) ?? "null";
  return json.length > limit ? null : json;
}
