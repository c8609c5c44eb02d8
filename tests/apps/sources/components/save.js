// Adds a Save button, which sends the app's own state to the server.
export function saves(state) {
  const button = document.body.appendChild(document.createElement("button"));
  button.textContent = "Save";
  button.onclick = () => fetch("saved.json", { method: "PUT", body: JSON.stringify(state()) });
}

export const root = document.getElementById("root");
export const numbered = (count, make) => Array.from({ length: count }, (_, at) => make(at + 1));
export const LONG_FILE = numbered(60, (number) => `const line${number} = ${number};`).join("\n");
