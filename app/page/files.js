// Reading a patient's file in the browser: an event table, a request, or a FHIR bundle.
import { Problem } from "./api.js";
import { fold, instant } from "./draft.js";
import { parseValue } from "./fields.js";
import { counted } from "./words.js";

const MOST_BYTES = 20 * 2 ** 20;
const REQUIRED = ["time", "variable", "value"];
const PER_TIME = /\/\s*(s|sec|min|h|hr|hour|d|day|wk|week|mo|month|a|yr|year)\b|\.(s|min|h|d|wk)-1/i;
const REQUEST_FIELDS = ["observations", "covariates", "treatments", "bundle"];

const pickTime = (times, better) =>
  times.reduce((best, time) => (best === undefined || better(instant(time), instant(best)) ? time : best), undefined);
const latest = (times) => pickTime(times, (one, other) => one > other);
const earliest = (times) => pickTime(times, (one, other) => one < other);

/** RFC 4180, with whichever of comma, semicolon and tab the header uses. */
function parseCsv(text) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",";
  const cell = new RegExp(`(?:"([^"]*(?:""[^"]*)*)"|([^${separator}\\r\\n]*))(${separator}|\\r\\n?|\\n|$)`, "y");
  const rows = [[]];
  while (cell.lastIndex < text.length) {
    const [, quoted, bare, end] = cell.exec(text);
    rows.at(-1).push((quoted?.replaceAll('""', '"') ?? bare).trim());
    if (end !== separator) rows.push([]);
  }
  const [head = [], ...body] = rows.filter((row) => row.some(Boolean));
  const names = head.map(fold);
  if (!REQUIRED.every((name) => names.includes(name))) {
    throw new Problem("This is neither JSON nor an event table, which has the columns time, variable and value.");
  }
  const ragged = body.findIndex((row) => row.length > names.length);
  if (ragged >= 0)
    throw new Problem(`Row ${ragged + 2} has more cells than the header. Quote any that hold "${separator}".`);
  return body.map((row) => Object.fromEntries(names.map((name, i) => [name, row[i] || undefined])));
}

function fromEvents(card, events) {
  const kinds = new Map(
    ["outcomes", "inputs", "treatments", "covariates"].flatMap((kind) =>
      Object.keys(card[kind]).map((name) => [fold(name), [kind, name]]),
    ),
  );
  const [covariates, observations, treatments, unknown] = [[], [], [], new Set()];
  const parsed = (text) => text && parseValue(text);
  let [start, unused] = [undefined, 0];
  for (const { variable = "", unit, id, ...cells } of events) {
    const [kind, name] = kinds.get(fold(variable)) ?? [fold(variable)];
    const [time, value] = [parsed(cells.time), parsed(cells.value)];
    if (kind === "start" || kind === "end") {
      if (kind === "start") start = time;
    } else if (!name || (value === undefined && kind !== "treatments")) {
      unused++;
      if (!name) unknown.add(variable);
    } else if (kind === "covariates") {
      covariates.push([name, unit ? { value, unit } : value]);
    } else if (kind === "treatments") {
      const size = PER_TIME.test(unit ?? "") ? "rate" : "amount";
      treatments.push({ time, treatment: name, [size]: value, unit, duration: parsed(cells.duration), id });
    } else {
      const after = /^(true|yes|1)$/i.test(cells.after_dose ?? "") || undefined;
      const more = { censor: cells.censor, limit: parsed(cells.limit), available_at: parsed(cells.available_at) };
      observations.push({ time, variable: name, value, unit, ...more, after_dose: after });
    }
  }
  const times = [...observations, ...treatments].map((row) => row.time).filter((time) => time !== undefined);
  const notes = [];
  if (unused) {
    const names = unknown.size ? ` The model does not read ${[...unknown].slice(0, 12).join(", ")}.` : "";
    notes.push(`${counted(unused, "row")} of the file had no value or no use.${names}`);
  }
  if (start === undefined && card.time_zero && typeof times[0] === "string") {
    start = earliest(times);
    notes.push(`The file has no start row, so its first event is taken as ${card.time_zero}.`);
  }
  if (Object.keys(card.treatments).length && !treatments.length)
    notes.push("The file has no doses, so none is taken as given.");
  const request = {
    covariates: Object.fromEntries(covariates),
    observations,
    treatments,
    start,
    origin: latest(times),
  };
  return { request: JSON.parse(JSON.stringify(request)), notes };
}

function fromBundle(bundle) {
  const times = (Array.isArray(bundle.entry) ? bundle.entry : [])
    .flatMap((entry) => {
      const { effectiveDateTime, effectiveInstant, effectivePeriod, issued } = entry?.resource ?? {};
      return [effectiveDateTime, effectiveInstant, effectivePeriod?.start, effectivePeriod?.end, issued];
    })
    .filter((time) => typeof time === "string" && instant(time));
  const origin = latest(times.map((time) => (time.includes("T") ? time : new Date(time).toISOString())));
  return { bundle, origin: origin ?? "now" };
}

function fromJson(text) {
  let given;
  try {
    given = JSON.parse(text);
  } catch {
    throw new Problem("This file is not valid JSON.");
  }
  if (given.resourceType === "Bundle") return fromBundle(given);
  if (REQUEST_FIELDS.some((name) => Object.hasOwn(given, name))) return given;
  throw new Problem("This JSON is neither a forecast request nor a FHIR Bundle.");
}

/** The file's patients, by name. Each is a function that gives its request, and notes about it. */
export async function readPatients(card, file) {
  if (file.size > MOST_BYTES) throw new Problem("A file may be 20 MB at most. Export the one patient.");
  const text = await file.text();
  if (/^\s*[{[]/.test(text)) return new Map([[file.name, () => ({ request: fromJson(text), notes: [] })]]);
  const episodes = Map.groupBy(parseCsv(text), ({ patient, episode }) => [patient, episode].filter(Boolean).join(", "));
  if (!episodes.size) throw new Problem("This table has no rows.");
  return new Map([...episodes].map(([name, events]) => [name, () => fromEvents(card, events)]));
}
