import { html } from "@codemirror/lang-html";
import { basicSetup, EditorView } from "codemirror";
import { LONG_FILE, root, saves } from "./save.js";

const height = EditorView.theme({ "&": { height: "300px" } });
const editor = new EditorView({ doc: LONG_FILE, extensions: [basicSetup, html(), height], parent: root });
saves(() => editor.state.doc.toString());
