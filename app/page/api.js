// Calls to the public API, the key that they may need, and taking a call away with you.
import { button, byId, fill, h } from "./dom.js";

const KEY = "itocast key";
let asking = null;

/** A refusal. `faults` are its problem document's `errors`. */
export class Problem extends Error {
  constructor(message, faults = []) {
    super(message);
    this.faults = faults;
  }
}

function askForKey() {
  const dialog = byId("key");
  dialog.querySelector(".error").hidden = !sessionStorage.getItem(KEY);
  sessionStorage.removeItem(KEY);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      const input = dialog.querySelector("input");
      if (input.validity.valid) sessionStorage.setItem(KEY, input.value.trim());
      input.value = "";
      asking = null;
      resolve();
    };
  });
}

export async function call(path, request) {
  const key = sessionStorage.getItem(KEY);
  const headers = {
    ...(key && { Authorization: `Bearer ${key}` }),
    ...(request && { "Content-Type": "application/json" }),
  };
  const options = request ? { method: "POST", body: JSON.stringify(request), headers } : { headers };
  const response = await fetch(path, options).catch(() => {
    throw new Problem("The server cannot be reached.");
  });
  if (response.status === 401) {
    await (asking ??= askForKey());
    if (sessionStorage.getItem(KEY)) return call(path, request);
    throw new Problem("This server needs an API key.");
  }
  const reply = await response.json().catch(() => null);
  if (response.ok && reply) return reply;
  throw new Problem(reply?.detail ?? `The server answered ${response.status}.`, reply?.errors);
}

/** The body is one line of ASCII in a quoted here-document, where a shell expands nothing. */
function asCurl({ path, request }) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const url = new URL(path, location.href);
  const address = (url.origin + url.pathname).replaceAll("'", "%27");
  const key = sessionStorage.getItem(KEY) ? ' -H "Authorization: Bearer $ITOCAST_KEY"' : "";
  const body = JSON.stringify(request).replace(/[^ -~]/g, escape);
  return `curl '${address}'${key} -H 'Content-Type: application/json' --data-binary @- <<'REQUEST'\n${body}\nREQUEST\n`;
}

async function copy(text, control) {
  try {
    await navigator.clipboard.writeText(text);
    control.textContent = "Copied";
    setTimeout(() => (control.textContent = "Copy as curl"), 1500);
  } catch {
    // Browsers keep the clipboard from a page that is served over plain HTTP.
    const area = byId("copy").querySelector("textarea");
    area.value = text;
    byId("copy").showModal();
    area.select();
  }
}

function download({ path, reply }) {
  const href = URL.createObjectURL(new Blob([JSON.stringify(reply)], { type: "application/json" }));
  h("a", { href, download: `${reply.model.name}-${path.split("/").at(-1)}.json` }).click();
  URL.revokeObjectURL(href);
}

/** `exchange` gives the latest {path, request, reply}, or nothing while there is none to take. */
export function exportButtons(element, exchange) {
  const controls = [
    button("Copy as curl", ({ target }) => copy(asCurl(exchange()), target)),
    button("Download result", () => download(exchange())),
  ];
  fill(element, controls);
  const update = () => controls.forEach((control) => (control.disabled = !exchange()));
  update();
  return update;
}
