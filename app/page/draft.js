// What is being edited: made from a request, and made into requests.
import { Problem } from "./api.js";
import { standIn } from "./fields.js";
import { isChance } from "./words.js";

const PATIENT = ["bundle", "start", "origin", "target", "seed", "samples", "allow_extrapolation"];
export const fold = (name) => String(name).trim().replace(/\s+/g, " ").toLowerCase();
const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
const filled = (object) => Object.entries(object).filter(([, value]) => value !== null);

/** A time as a number that sorts, or NaN. */
export const instant = (time) =>
  time === "now" ? Date.now() : typeof time === "string" ? Date.parse(time) : (time ?? NaN);

function object(value, name) {
  if (!isObject(value)) throw new Problem(`In this file, ${name} must be a JSON object.`);
  return Object.fromEntries(filled(value));
}

function objects(values, name) {
  if (!Array.isArray(values)) throw new Problem(`In this file, ${name} must be a list.`);
  return values.map((value) => object(value, `each of ${name}`));
}

/** Whatever the request leaves out of a search is taken from the card's example. */
export function draftOf(card, given) {
  const request = object(structuredClone(given), "the request");
  if ("bundle" in request) object(request.bundle, "bundle");
  const search = request.choices ? request : structuredClone(card.search_example ?? {});
  const spelling = new Map(Object.keys(card.covariates).map((name) => [fold(name), name]));
  const covariates = filled(object(request.covariates ?? {}, "covariates"));
  const plans = Object.entries(object(request.plans ?? (request.plan ? { plan: request.plan } : {}), "plans")).map(
    ([name, doses]) => ({ name, doses: objects(doses, "a plan") }),
  );
  const questions = Object.entries(object(request.questions ?? search.questions ?? {}, "questions")).map(
    ([name, question]) => ({ name, question: object(question, "a question") }),
  );
  const own = search === request || !request.questions;
  const limits = new Map(own ? Object.entries(object(search.limits ?? {}, "limits")) : []);
  return {
    card,
    patient: {
      ...Object.fromEntries(Object.entries(request).filter(([key]) => PATIENT.includes(key))),
      covariates: Object.fromEntries(covariates.map(([name, value]) => [spelling.get(fold(name)) ?? name, value])),
      observations: objects(request.observations ?? [], "observations"),
      treatments: objects(request.treatments ?? [], "treatments"),
    },
    // A file that is silent about doses must not read as an untreated patient.
    dosesKnown: Boolean(request.treatments || request.bundle),
    plans,
    reference: plans.find((plan) => plan.name === request.reference),
    questions: questions.map((each) => ({ ...each, limit: object(limits.get(each.name) ?? {}, "a limit") })),
    choices: objects(search.choices ?? [], "choices"),
    goal: own && search.goal ? object(search.goal, "goal") : { best: "lowest" },
    running: [],
  };
}

export function freeName(stem, taken) {
  let number = taken.length + 1;
  while (taken.some(({ name }) => name === `${stem} ${number}`)) number++;
  return `${stem} ${number}`;
}

export const referenceOf = ({ plans, reference }) => (plans.includes(reference) ? reference : plans[0]);

/** Rows after the origin stay on the page, so that the origin can be moved back and forth. */
export const isLater = ({ origin }, { time }) => typeof time === typeof origin && instant(time) > instant(origin);

function query({ patient, questions, dosesKnown }) {
  const begun = (rows) =>
    standIn(
      rows.filter((row) => !isLater(patient, row)),
      rows,
    );
  const { target, observations, treatments, ...rest } = patient;
  return {
    ...rest,
    observations: begun(observations),
    ...((dosesKnown || treatments.length) && { treatments: begun(treatments) }),
    questions: Object.fromEntries(questions.map(({ name, question }) => [name, question])),
  };
}

const address = ({ card }, route) => `v1/models/${encodeURIComponent(card.name)}/${route}`;

export function forecastCall(draft) {
  const { patient, plans } = draft;
  const request = standIn({ ...query(draft), target: patient.target, with_history: true }, patient);
  if (!plans.length) return { path: address(draft, "forecast"), request };
  // Plans are sent by name, so one without a name of its own would vanish unseen.
  const index = plans.findIndex(({ name }, i) => !name || plans.findIndex((plan) => plan.name === name) < i);
  if (index >= 0) {
    const detail = "Each plan needs a name of its own.";
    return { request: plans, problem: new Problem(detail, [{ pointer: `/${index}/name`, detail }]) };
  }
  request.plans = standIn(Object.fromEntries(plans.map(({ name, doses }) => [name, doses])), plans);
  request.reference = referenceOf(draft).name;
  return { path: address(draft, "counterfactuals"), request };
}

export function searchCall(draft) {
  const limited = draft.questions.filter(({ question, limit }) => isChance(question) && Object.keys(limit).length);
  const limits = Object.fromEntries(limited.map(({ name, limit }) => [name, limit]));
  const request = { ...query(draft), choices: draft.choices, goal: draft.goal, limits };
  return { path: address(draft, "plan-search"), request: standIn(request, draft.patient) };
}
