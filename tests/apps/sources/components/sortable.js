import Sortable from "sortablejs";
import { root, saves } from "./save.js";

const board = { Planned: ["Design", "Build", "Test", "Ship"], Finished: ["Research"] };
const lists = Object.entries(board).map(([title, cards]) => {
  const items = cards.map((card) => `<li data-id="${card}" style="padding: 12px">${card}</li>`);
  root.insertAdjacentHTML("beforeend", `<h2>${title}</h2><ul>${items.join("")}</ul>`);
  return Sortable.create(root.lastChild, { group: "board", animation: 150 });
});
saves(() => lists.map((list) => list.toArray()));
