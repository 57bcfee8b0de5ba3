// Building elements. Every string becomes a text node, so a name can never become markup.

export const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `tag` may carry classes: "p.aside". `properties` are the element's own. */
export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = Object.assign(document.createElement(name), properties);
  if (classes.length) element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...present(children));
export const aside = (...words) => h("span.aside", {}, ...words);

export function button(label, onclick, kind = "") {
  return h(`button${kind && `.${kind}`}`, { type: "button", onclick }, label);
}

/** The first cell of each row heads it. */
export function table(label, head, rows) {
  const heading = (scope) => (cell) => h("th", { scope }, cell);
  const line = ([first, ...rest]) =>
    h(
      "tr",
      {},
      heading("row")(first),
      rest.map((cell) => h("td", {}, cell)),
    );
  return h(
    "div.scroll",
    { tabIndex: 0, role: "region", ariaLabel: label },
    h("table", {}, h("thead", {}, h("tr", {}, head.map(heading("col")))), h("tbody", {}, rows.map(line))),
  );
}

/** A piece of a plan's line in the chart. */
export function swatch(index) {
  const { colour, dash } = itocastCharts.planStyle(index);
  const element = h("span.swatch");
  element.style.color = `rgb(${colour})`;
  element.style.borderTopStyle = { solid: "solid", dot: "dotted" }[dash] ?? "dashed";
  return element;
}
