// Inputs that edit a request's own objects, so that an error's JSON pointer leads back to one.
import { aside, button, fill, h } from "./dom.js";
import { prose } from "./words.js";

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const MOST_VALUES = 1000;
const PAGE = 50;
const places = new WeakMap();
let errors = 0;

const tidy = (value) => Number(value.toPrecision(12));

/** What is not a finite number stays text, for the server to accept or explain. */
export const parseValue = (text) => (NUMBER.test(text) && Number.isFinite(+text) ? Number(text) : text);
export const PLAIN = { parse: parseValue, format: String };
export const TEXT = { parse: String, format: String };

/** "176 lb" */
export const QUANTITY = {
  parse(text) {
    const [, value, unit] = text.match(/^(\S+)\s+(.+)$/) ?? [];
    return unit ? { value: parseValue(value), unit } : parseValue(text);
  },
  format: (value) => (value.unit ? `${value.value} ${value.unit}` : String(value)),
};

export const PERCENT = {
  parse: (text) => (typeof parseValue(text) === "number" ? tidy(text / 100) : text),
  format: (value) => String(typeof value === "number" ? tidy(100 * value) : value),
};

/** "0, 1, 4" or "0 to 2 by 0.5". A comma needs a space after it: "0,5" may mean a half. */
export const SEVERAL = {
  parse(text) {
    const [from, to, by] = (text.match(/^(\S+) to (\S+) by (\S+)$/) ?? []).slice(1).map(Number);
    const length = Math.floor((to - from) / by + 1e-9) + 1;
    if (by > 0 && length > 0 && length <= MOST_VALUES) return Array.from({ length }, (_, i) => tidy(from + i * by));
    const values = text.replace(/,$/, "").split(/,?\s+/).map(parseValue);
    return values.length > 1 ? values : values[0];
  },
  format(values) {
    if (!Array.isArray(values)) return String(values);
    const by = tidy(values[1] - values[0]);
    const even = values.length > 3 && by > 0 && values.every((value, i) => value === tidy(values[0] + i * by));
    return even ? `${values[0]} to ${values.at(-1)} by ${by}` : values.join(", ");
  },
};

function placeOf(owner) {
  if (!places.has(owner)) places.set(owner, { inputs: new Map() });
  return places.get(owner);
}

/** Say which element stands for an object. */
export function place(owner, box, more = {}) {
  Object.assign(placeOf(owner), { box }, more);
  return box;
}

/** `copy` goes in a request in place of `original`. */
export function standIn(copy, original) {
  places.set(copy, placeOf(original));
  return copy;
}

export const changed = (element) => element.dispatchEvent(new Event("input", { bubbles: true }));
export const focusOn = (owner, key) => placeOf(owner).inputs.get(key)?.focus();

function assign(owner, key, value) {
  if (value === undefined) delete owner[key];
  else Object.defineProperty(owner, key, { value, enumerable: true, writable: true, configurable: true });
}

/** `options` make it a select: each is a value, or [value, label]. Empty input removes the key. */
export function field(owner, key, label, { options, as = options ? TEXT : PLAIN, kind = "", after, ...more } = {}) {
  const held = Object.hasOwn(owner, key) ? owner[key] : null;
  const shown = held === null ? "" : as.format(held);
  let input = h("input", { type: "text", autocomplete: "off", spellcheck: false, ...more });
  if (options) {
    const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
    if (!pairs.some(([value]) => value === shown)) pairs.unshift([shown, shown]);
    input = h(
      "select",
      {},
      pairs.map(([value, words]) => h("option", { value }, words)),
    );
  }
  input.value = shown;
  input.ariaLabel = label;
  input.oninput = () => {
    const text = input.value.trim();
    assign(owner, key, text ? as.parse(text) : undefined);
    after?.();
  };
  placeOf(owner).inputs.set(key, input);
  return h("label", { className: `field ${kind}`, title: label }, h("span", {}, label), input);
}

export function checkbox(owner, key, label) {
  const input = h("input", { type: "checkbox", checked: owner[key] === true });
  input.oninput = () => assign(owner, key, input.checked || undefined);
  placeOf(owner).inputs.set(key, input);
  return h("label.check", {}, input, label);
}

/**
 * A list's rows, a page at a time, with buttons to add and remove them.
 * `row(item, removeButton, redraw)` builds one; `blank()` gives the items that the add button appends.
 */
export function listEditor(list, { noun, row, blank, most = Infinity, kind = "", add = `Add a ${noun}`, after }) {
  const box = h("div", { className: `stack ${kind}` });
  const last = () => Math.max(Math.ceil(list.length / PAGE) - 1, 0);
  let page = last();

  function edited(change) {
    change();
    redraw();
    after?.();
    changed(box);
  }
  const adder = button(
    `+ ${add}`,
    () => {
      edited(() => {
        list.push(...blank());
        page = last();
      });
      const inputs = [...placeOf(list.at(-1)).box.querySelectorAll("input[type=text]")];
      (inputs.find((input) => input.required && !input.value) ?? inputs[0])?.focus();
    },
    "link",
  );
  const remover = (item) =>
    Object.assign(
      button(
        "×",
        () => {
          edited(() => list.splice(list.indexOf(item), 1));
          adder.focus();
        },
        "remove",
      ),
      { ariaLabel: `Remove this ${noun}`, title: `Remove this ${noun}` },
    );
  const turn = (words, by) =>
    button(words, ({ target }) => {
      page += by;
      redraw();
      target.focus();
    });
  const [earlier, later] = [turn("Earlier", -1), turn("Later", 1)];

  function redraw() {
    page = Math.min(page, last());
    const shown = list.slice(page * PAGE, (page + 1) * PAGE);
    [earlier.disabled, later.disabled, adder.disabled] = [page === 0, page === last(), list.length >= most];
    const range = aside(`${page * PAGE + 1} to ${page * PAGE + shown.length} of ${list.length}`);
    fill(
      box,
      shown.map((item) => place(item, row(item, remover(item), redraw))),
      h("div.actions", {}, adder, last() > 0 && [earlier, later, range]),
    );
  }
  function reveal(item) {
    const wanted = Math.floor(list.indexOf(item) / PAGE);
    if (wanted < 0 || wanted === page) return;
    page = wanted;
    redraw();
  }
  redraw();
  return place(list, box, { reveal });
}

/** The nearest thing on the page to where a JSON pointer leads, with its section opened. */
export function locate(request, pointer) {
  const keys = pointer
    .split("/")
    .slice(1)
    .map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"));
  let [owner, found] = [request, null];
  for (const key of [...keys, null]) {
    if (!owner || typeof owner !== "object") break;
    const spot = places.get(owner);
    spot?.reveal?.(owner[key]);
    const input = spot?.inputs.get(key);
    if (input?.isConnected) found = { input, box: input.closest(".row") };
    else if (spot?.box?.isConnected) found = { box: spot.box };
    owner = owner[key];
  }
  for (let parent = found?.box; (parent = parent?.parentElement.closest("details"));) parent.open = true;
  return found;
}

export function goTo(request, pointer) {
  const { input, box } = locate(request, pointer) ?? {};
  box?.scrollIntoView({ block: "nearest" });
  (input ?? box?.querySelector("input, select, button"))?.focus();
}

/** `source` tells one request's errors from another's. */
export function showError(source, request, { pointer, detail }) {
  const { input, box } = locate(request, pointer) ?? {};
  const message = h(
    "p.error",
    { id: `error-${++errors}` },
    h("b", {}, `${input?.ariaLabel ?? "Error"}: `),
    prose(detail),
  );
  message.dataset.source = source;
  box?.append(message);
  input?.setAttribute("aria-invalid", "true");
  input?.setAttribute("aria-describedby", message.id);
  return Boolean(box);
}

export function clearErrors(source) {
  for (const message of document.querySelectorAll(`.error[data-source="${source}"]`)) {
    const input = document.querySelector(`[aria-describedby="${message.id}"]`);
    for (const name of ["aria-invalid", "aria-describedby"]) input?.removeAttribute(name);
    message.remove();
  }
}
