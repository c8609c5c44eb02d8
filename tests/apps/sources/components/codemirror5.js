import CodeMirror from "codemirror5";
import "codemirror5/addon/edit/closebrackets.js";
import "codemirror5/addon/edit/closetag.js";
import "codemirror5/lib/codemirror.css";
import "codemirror5/mode/htmlmixed/htmlmixed.js";
import { LONG_FILE, root, saves } from "./save.js";

const helps = { lineNumbers: true, autoCloseTags: true, autoCloseBrackets: true };
const editor = CodeMirror(root, { value: LONG_FILE, mode: "htmlmixed", ...helps });
saves(() => editor.getValue());
