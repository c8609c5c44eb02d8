import { AllCommunityModule, createGrid, ModuleRegistry } from "ag-grid-community";
import { numbered, root, saves } from "./save.js";

ModuleRegistry.registerModules([AllCommunityModule]);
root.style.height = "500px";
const rowData = numbered(60, (number) => ({ part: `Part ${number}`, note: "", stock: 100 + number }));
const columnDefs = [{ field: "part" }, { field: "note", editable: true }, { field: "stock", editable: true }];
const grid = createGrid(root, { rowData, columnDefs });
saves(() => ({ rows: rowData, sorts: grid.getColumnState().map((column) => column.sort) }));
