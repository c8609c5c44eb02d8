import Quill from "quill";
import "quill/dist/quill.snow.css";
import { root, saves } from "./save.js";

const editor = new Quill(root, { theme: "snow" });
editor.setText("An old draft");
saves(() => editor.getContents().ops);
