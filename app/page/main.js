// Ties the page together: an edit becomes a request, and its reply becomes the chart.
import { call, exportButtons, Problem } from "./api.js";
import { showCard, trainedOn } from "./card.js";
import { button, byId, fill, h } from "./dom.js";
import { draftOf, forecastCall, isLater, searchCall } from "./draft.js";
import { showEditor, withPlan } from "./editor.js";
import { clearErrors, showError } from "./fields.js";
import { readPatients } from "./files.js";
import { notice, pointing, showForecast, showSearch, warnings } from "./results.js";
import { counted } from "./words.js";

const PAUSE = 200; // Milliseconds without typing, after which an edit is sent.
const editor = byId("editor");

/** One kind of request and its panel. At most one is in flight, and a reply to an older draft is dropped. */
function channel(name, { status, notices, content, exports }, prepare, show) {
  let [version, busy, waiting, exchange] = [0, false, false, null];
  const updateExports = exportButtons(byId(exports), () => exchange);

  function refuse(error, request) {
    const faults = error.faults.length ? error.faults : [{ pointer: "", detail: error.message }];
    const [{ pointer, detail }] = faults;
    const [placed] = faults.map((fault) => showError(name, request, fault));
    const action = placed ? pointing(request, pointer) : !error.faults.length && button("Try again", send, "link");
    const where = pointer && (!placed || pointer.startsWith("/bundle")) ? ` (${pointer})` : "";
    fill(byId(notices), notice(detail + where, { title: "Not answered.", bad: true, action }));
  }

  async function send() {
    waiting = busy;
    if (waiting) return;
    const [asked, { path, request, problem }] = [version, prepare(draft)];
    busy = true;
    byId(status).textContent = "Working…";
    const outcome = problem ?? (await call(path, request).catch((error) => error));
    busy = false;
    if (waiting) return send();
    if (asked !== version) return;
    const failed = outcome instanceof Error;
    if (failed && !(outcome instanceof Problem)) throw outcome;
    clearErrors(name);
    byId(status).textContent = "";
    byId(content).classList.toggle("stale", failed);
    // The request's rows are the ones being edited, so what was sent is kept as a copy.
    exchange = failed ? null : { path, request: structuredClone(request), reply: outcome };
    updateExports();
    if (failed) refuse(outcome, request);
    else await show(exchange, warnings({ request, reply: outcome }));
  }

  function outdate(words) {
    version++;
    exchange = null;
    updateExports();
    byId(status).textContent = words;
  }
  return { send, outdate };
}

let [draft, notes, source, timer] = [null, [], null, 0];

const forecast = channel(
  "forecast",
  { status: "status", notices: "notices", content: "forecast", exports: "export" },
  forecastCall,
  async (exchange, warned) => {
    const began = performance.now();
    const { observations, treatments } = draft.patient;
    const later = [...observations, ...treatments].filter((row) => isLater(draft.patient, row)).length;
    const held = later ? [`Rows after the origin were left out: ${later}.`] : [];
    fill(
      byId("notices"),
      warned,
      [...notes, ...held].map((note) => notice(note)),
    );
    if (exchange.reply.schedule) draft.running = [...new Set(exchange.reply.schedule.map((dose) => dose.treatment))];
    await showForecast(draft, exchange);
    requestAnimationFrame(() => setTimeout(() => performance.measure("redraw", { start: began })));
  },
);

const search = channel(
  "search",
  { status: "search-status", notices: "search-notices", content: "found", exports: "search-export" },
  searchCall,
  (exchange, warned) => {
    fill(byId("search-notices"), warned);
    return showSearch(draft.card, exchange, adopt);
  },
);

async function startSearch() {
  byId("search").hidden = false;
  await search.send();
  byId("search").scrollIntoView({ behavior: "smooth", block: "start" });
  byId("search").focus({ preventScroll: true });
}

function adopt({ rank, plan }) {
  draft.plans.push(...withPlan(draft, `rank ${rank}`, plan));
  redraw();
  byId("results").scrollIntoView({ behavior: "smooth" });
}

function redraw() {
  const focused = document.activeElement;
  showEditor(editor, draft, { source, search: startSearch });
  if (source.contains(focused)) focused.focus();
  forecast.outdate("Working…");
  return forecast.send();
}

function open(card, request, fileNotes = []) {
  [draft, notes] = [draftOf(card, request), fileNotes];
  draft.searching = "choices" in request;
  search.outdate("");
  byId("search").hidden = true;
  // One patient's results must never stand beside another's record.
  for (const id of ["chart", "trade-off"]) Plotly.purge(byId(id));
  for (const id of ["summary", "notices", "ranking", "search-notices"]) fill(byId(id));
  return redraw();
}

/** The controls that load a patient. They outlive the rest of the editor. */
function sourceControls(card) {
  const picker = h("input", { type: "file", hidden: true, accept: ".csv,.tsv,.json,.txt" });
  const [chooser, loaded] = [h("span.field.wide"), h("span.aside", {}, "A made-up example")];
  const fault = h("p.error", { role: "alert", hidden: true });
  const attempt = (load) => async () => {
    try {
      fault.hidden = true;
      await load();
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      Object.assign(fault, { hidden: false, textContent: error.message });
    }
  };
  picker.onchange = attempt(async () => {
    const [file] = picker.files;
    const patients = await readPatients(card, file).finally(() => (picker.value = ""));
    const select = h(
      "select",
      { ariaLabel: `One of the file's ${counted(patients.size, "patient")}` },
      [...patients.keys()].map((name) => h("option", { value: name }, name)),
    );
    const load = () => {
      const { request, notes: fileNotes } = patients.get(select.value)();
      const opened = open(card, request, fileNotes);
      loaded.textContent = file.name;
      return opened;
    };
    select.onchange = attempt(load);
    const opened = load();
    fill(chooser, patients.size > 1 && select);
    await opened;
  });
  const controls = h(
    "div.actions",
    {},
    button("Load CSV, JSON or FHIR…", () => picker.click()),
    picker,
    loaded,
    chooser,
    fault,
  );
  controls.oninput = (event) => event.stopPropagation();
  return controls;
}

async function choose(card) {
  history.replaceState(null, "", `?model=${encodeURIComponent(card.name)}`);
  Object.assign(byId("source"), {
    hidden: false,
    textContent: trainedOn(card),
    className: card.simulated ? "badge caution" : "badge",
  });
  source = sourceControls(card);
  const opened = open(card, card.comparison_example ?? card.example);
  showCard(byId("card"), card);
  await opened;
}

editor.oninput = ({ target }) => {
  if (!target.closest(".plans")) {
    search.outdate("Out of date: search again.");
    byId("found").classList.add("stale");
  }
  if (target.closest("#search-form")) return;
  for (const row of editor.querySelectorAll(".row")) row.update?.();
  forecast.outdate("Working…");
  clearTimeout(timer);
  timer = setTimeout(forecast.send, PAUSE);
};

async function start() {
  try {
    const { models } = await call("v1/models");
    if (!models.length) throw new Problem("This server has no models.");
    const wanted = new URLSearchParams(location.search).get("model");
    const outcomes = (card) => Object.keys(card.outcomes).length;
    const [simplest] = models.filter((card) => card.comparison_example).sort((a, b) => outcomes(a) - outcomes(b));
    const first = models.find((card) => card.name === wanted) ?? simplest ?? models[0];
    fill(
      byId("model"),
      models.map((card) => h("option", { selected: card === first }, card.name)),
    );
    byId("model").onchange = ({ target }) => choose(models[target.selectedIndex]);
    await choose(first);
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    byId("status").textContent = "";
    fill(byId("notices"), notice(error.message, { bad: true, action: button("Try again", start, "link") }));
  }
}

start();
