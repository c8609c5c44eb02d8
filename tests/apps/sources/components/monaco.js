import * as monaco from "monaco-editor";
import { LONG_FILE, root, saves } from "./save.js";

root.style.height = "300px";
const editor = monaco.editor.create(root, { value: LONG_FILE, language: "html" });
saves(() => editor.getValue());
