// Writes to and reads from editors, which may rewrite what is typed and draw only some lines.

/** An editable region's text, a line for each block. `innerText` doubles the breaks. */
function editedText(root) {
  let text = "";
  let isLineOpen = false;
  const endLine = () => {
    text += "\n";
    isLineOpen = false;
  };
  const collect = (node) => {
    if (node instanceof Text) {
      text += node.data;
      isLineOpen ||= node.data !== "";
    }
    if (!(node instanceof Element) || node.ariaHidden === "true") return;
    if (node.localName === "br") return endLine();
    const { display } = styleOf(node);
    if (display === "none") return;
    const isBlock = !display.startsWith("inline");
    if (isBlock && isLineOpen) endLine();
    node.childNodes.forEach(collect);
    if (isBlock && isLineOpen) endLine();
  };
  collect(root);
  return text.replace(/\n$/, "").replace(/[\u200b\ufeff]/g, "");
}

/** Whether the page handled it. The real clipboard is left as it is. */
function sendClipboardEvent(id, type, clipboardData) {
  const options = { clipboardData, bubbles: true, cancelable: true, composed: true };
  return !nodeOf(id).dispatchEvent(new ClipboardEvent(type, options));
}

/** Editors take pasted text as it is. False if this one leaves pasting to the browser. */
function paste(id, text) {
  const data = new DataTransfer();
  data.setData("text/plain", text);
  return sendClipboardEvent(id, "paste", data);
}

/** What an editor says is selected, drawn or not; null if it does not say. */
async function copiedText(id) {
  await nextFrame();
  const data = new DataTransfer();
  sendClipboardEvent(id, "copy", data);
  if (data.types.includes("text/plain")) return data.getData("text/plain");
  const field = nodeOf(id);
  return field.value?.slice(field.selectionStart, field.selectionEnd) || null;
}

/** The text in a field as far as the document shows it, or null. */
async function heldText(id) {
  await tick();
  const field = nodeOf(id);
  if (isDrawnEditor(field)) return null;
  return field.isContentEditable ? editedText(field) : field.value;
}
