// The editor's sections: the patient, the plans, the questions and the search.
import { aside, button, fill, h, swatch } from "./dom.js";
import { freeName, referenceOf } from "./draft.js";
import { checkbox, field, listEditor, PERCENT, place, QUANTITY, TEXT } from "./fields.js";
import { doseRow, questionRow, readingRow, typicalDose } from "./rows.js";
import { counted, describeQuestion, isChance, withUnit } from "./words.js";

const section = (title, open, ...children) =>
  h("details", { open }, h("summary", {}, title), h("div.stack", {}, ...children));

function folded(title, size, editor) {
  const count = aside();
  const update = () => (count.textContent = size());
  update();
  return h("details", { oninput: update }, h("summary", {}, title, count), editor);
}

function covariateFields({ card, patient: { covariates } }) {
  const names = new Set([...Object.keys(card.covariates), ...Object.keys(covariates)]);
  const described = Object.entries(card.covariates).filter(([, each]) => each.description);
  const notes = described.map(([name, { description }]) => h("span.chips", {}, aside(`${name}: ${description}`)));
  const fields = [...names].map((name) => {
    const { levels, unit } = card.covariates[name] ?? {};
    const how = levels ? { options: [["", "unknown"], ...levels] } : { as: QUANTITY, placeholder: "unknown" };
    return field(covariates, name, withUnit(name, unit === "a" ? "years" : unit), { ...how, kind: "wide" });
  });
  return names.size > 0 && place(covariates, h("div.row", {}, fields, notes));
}

function patientSection(draft, source) {
  const { card, patient } = draft;
  const readings = listEditor(patient.observations, {
    noun: "reading",
    kind: "readings",
    most: card.limits.observations,
    row: (reading, remove) => readingRow(draft, reading, remove),
    blank: () => [{ time: patient.origin, variable: Object.keys(card.outcomes)[0] }],
  });
  const doses = listEditor(patient.treatments, {
    noun: "dose",
    most: card.limits.doses,
    row: (dose, remove) => doseRow(draft, "given", dose, remove),
    blank: () => [{ time: patient.origin, ...typicalDose(card) }],
  });
  const covariates = covariateFields(draft);
  const treated = Object.keys(card.treatments).length > 0;
  const stamped = typeof patient.origin === "string";
  return section(
    "Patient",
    true,
    source,
    h(
      "div.row",
      {},
      field(patient, "origin", stamped ? "Origin" : `Origin (${card.time_unit})`, {
        kind: "time medium",
        placeholder: "last event",
      }),
      card.time_zero &&
        field(patient, "start", "Start", { kind: "time medium", placeholder: stamped ? card.time_zero : "0" }),
      field(patient, "target", "Forecast", {
        options: [
          ["", "readings"],
          ["underlying", "underlying value"],
        ],
        kind: "wide",
      }),
    ),
    covariates && folded("Covariates", () => Object.keys(patient.covariates).length, covariates),
    patient.bundle
      ? place(
          patient.bundle,
          h(
            "div.row",
            {},
            aside(
              `Readings and doses come from a FHIR bundle of ${counted(patient.bundle.entry?.length ?? 0, "resource")}.`,
            ),
          ),
        )
      : [
          folded("Readings", () => patient.observations.length, readings),
          treated && folded("Doses given", () => patient.treatments.length, doses),
        ],
    treated &&
      !draft.dosesKnown &&
      h("div.row", {}, checkbox(draft, "dosesKnown", "This patient has had no other doses")),
  );
}

function planCard(draft, plan, remove) {
  const index = draft.plans.indexOf(plan);
  const reference = h("input", { type: "radio", name: "reference", checked: plan === referenceOf(draft) });
  reference.oninput = () => (draft.reference = plan);
  const card = h(
    "div.plan.stack",
    { role: "group", ariaLabel: `Plan ${index + 1}` },
    h(
      "div.row",
      {},
      swatch(index),
      field(plan, "name", "Plan name", { as: TEXT, maxLength: 200 }),
      h("label.check", {}, reference, "reference"),
      remove,
    ),
    listEditor(plan.doses, {
      noun: "dose",
      most: draft.card.limits.doses,
      blank: () => [typicalDose(draft.card)],
      row: (dose, removeDose) => doseRow(draft, "planned", dose, removeDose),
    }),
  );
  card.style.setProperty("--plan", `rgb(${itocastCharts.planStyle(index).colour})`);
  return card;
}

/** A new plan needs one to be compared with, so the first is whatever is running now. */
export function withPlan(draft, name, doses) {
  const held = { name: "as now", doses: draft.running.map((treatment) => ({ treatment, scale: 1 })) };
  const first = draft.plans.length ? [] : [held];
  const taken = [...draft.plans, ...first];
  const unique = name && !taken.some((plan) => plan.name === name) ? name : freeName("plan", taken);
  return [...first, { name: unique, doses: structuredClone(doses ?? taken.at(-1).doses) }];
}

function plansSection(draft) {
  return section(
    "Plans",
    true,
    listEditor(draft.plans, {
      noun: "plan",
      kind: "plans",
      most: draft.card.limits.plans,
      blank: () => withPlan(draft),
      row: (plan, remove) => planCard(draft, plan, remove),
    }),
    h("div.row", {}, checkbox(draft.patient, "allow_extrapolation", "Allow doses that training cannot vouch for")),
  );
}

function questionsSection(draft, after) {
  const { card, questions } = draft;
  const [outcome, { levels }] = Object.entries(card.outcomes).find(([, each]) => each.family !== "categorical") ?? [];
  const values = card.example.observations.filter((row) => row.variable === outcome).map((row) => row.value);
  const threshold = levels ? { above: values[0] } : { below: Number(Math.min(...values).toPrecision(2)) };
  return section(
    "Thresholds and questions",
    true,
    listEditor(questions, {
      noun: "question",
      add: "Add a threshold",
      most: 32,
      after,
      row: (entry, remove) => place(entry.question, questionRow(draft, entry, remove, after)),
      blank: () => [
        { name: freeName("question", questions), question: { ask: "crosses", outcome, ...threshold }, limit: {} },
      ],
    }),
  );
}

function aimFields({ questions, goal }) {
  if (!questions.some(({ name }) => name === goal.question)) delete goal.question;
  const goals = [...questions.map(({ name, question }) => [name, describeQuestion(question)]), ["", "Total dose"]];
  return [
    place(
      goal,
      h(
        "div.row",
        {},
        field(goal, "best", "Goal", { options: ["highest", "lowest"], kind: "medium" }),
        field(goal, "question", "Of", { options: goals, kind: "wider" }),
      ),
    ),
    questions
      .filter(({ question }) => isChance(question))
      .map(({ question, limit }) =>
        place(
          limit,
          h(
            "div.row",
            {},
            h("span.chips", {}, describeQuestion(question)),
            field(limit, "at_most", "At most (%)", { as: PERCENT, placeholder: "no limit" }),
            field(limit, "at_least", "At least (%)", { as: PERCENT, placeholder: "no limit" }),
          ),
        ),
      ),
  ];
}

function searchSection(draft, aim, search) {
  const element = section(
    "Search for a plan",
    draft.searching,
    h("p.aside", {}, "Any number may be a list: “0, 1, 4”, or “0 to 2 by 0.5”. Every combination is tried."),
    listEditor(draft.choices, {
      noun: "choice",
      most: 32,
      blank: () => [typicalDose(draft.card)],
      row: (choice, remove) => doseRow(draft, "choice", choice, remove),
    }),
    aim,
    h("div.actions", {}, button("Search", search, "primary")),
  );
  element.id = "search-form";
  element.ontoggle = () => (draft.searching = element.open);
  return element;
}

/** `source` holds the controls that load a patient; `search` starts a search. */
export function showEditor(element, draft, { source, search }) {
  const treated = Object.keys(draft.card.treatments).length > 0;
  const ordered = Object.values(draft.card.outcomes).some(({ family }) => family !== "categorical");
  const aim = h("div.stack");
  const redrawAim = () => fill(aim, aimFields(draft));
  redrawAim();
  element.classList.toggle("stamped", typeof draft.patient.origin === "string");
  fill(
    element,
    patientSection(draft, source),
    treated && plansSection(draft),
    ordered && questionsSection(draft, redrawAim),
    treated && ordered && searchSection(draft, aim, search),
  );
}
