// One row of the editor: a reading, a dose or a question.
import { aside, fill, h } from "./dom.js";
import { isLater } from "./draft.js";
import { changed, checkbox, field, focusOn, PLAIN, SEVERAL, TEXT } from "./fields.js";

const FORMS = ["amount", "rate", "scale"];
const DOSE_FIELDS = ["treatment", "time", "amount", "rate", "scale", "unit", "duration", "every", "count", "ongoing"];
const ASKS = [
  ["crosses", "crosses"],
  ["time_in_range", "time in range"],
  ["final", "final value"],
  ["area", "area"],
  ["minimum", "minimum"],
  ["maximum", "maximum"],
];

/** What a file gave that has no input here is still sent, so it is shown. */
function others(row, shown) {
  const rest = Object.entries(row).filter(([key]) => key !== "id" && !shown.includes(key));
  return (
    rest.length > 0 &&
    h(
      "span.chips",
      {},
      rest.map(([key, value]) => aside(`${key}: ${JSON.stringify(value)}`)),
    )
  );
}

const pastRow = (draft, row, element) => {
  element.update = () => element.classList.toggle("later", isLater(draft.patient, row));
  element.update();
  return element;
};

export function readingRow(draft, reading, remove) {
  const measured = { ...draft.card.outcomes, ...draft.card.inputs };
  const unit = field(reading, "unit", "Unit", { as: TEXT });
  const hint = () => (unit.lastChild.placeholder = itocastCharts.unitName(measured[reading.variable]?.unit));
  hint();
  return pastRow(
    draft,
    reading,
    h(
      "div.row",
      {},
      field(reading, "time", "Time", { kind: "time", required: true }),
      field(reading, "variable", "Variable", { options: Object.keys(measured), kind: "wide", after: hint }),
      field(reading, "value", "Value", { required: true }),
      unit,
      remove,
      others(reading, ["time", "variable", "value", "unit"]),
    ),
  );
}

const rateUnit = (card, treatment) => `${card.treatments[treatment]?.unit ?? 1}/${card.time_unit}`;

export function typicalDose(card, treatment = Object.keys(card.treatments)[0]) {
  const { typical_amount: amount, typical_duration: duration } = card.dosing[treatment];
  if (duration < card.step / 2) return { treatment, amount, ...(duration && { duration }) };
  return { treatment, rate: Number((amount / duration).toPrecision(1)), unit: rateUnit(card, treatment) };
}

/** A size means something else in another form, so it is asked for again. */
function reform(card, dose, form) {
  const dropped = [
    "amount",
    "rate",
    "scale",
    "unit",
    "concentration",
    ...(form === "scale" ? ["duration", "every", "count", "ongoing"] : []),
  ];
  for (const key of dropped) delete dose[key];
  if (form === "rate") dose.unit = rateUnit(card, dose.treatment);
  if (form === "scale") dose.scale = 1;
}

/** `role` is "given" for the history, "planned", or "choice" where a field takes several values. */
export function doseRow(draft, role, dose, remove) {
  const { card } = draft;
  const [row, as] = [h("div.row.entry"), role === "choice" ? SEVERAL : PLAIN];
  const chosen = { form: FORMS.find((form) => form in dose) ?? (dose.unit?.includes?.("/") ? "rate" : "amount") };

  function redraw(owner, key) {
    const { form } = chosen;
    const span = (name, words, placeholder) =>
      field(dose, name, `${words} (${card.time_unit})`, {
        as,
        placeholder,
        kind: Array.isArray(dose[name]) ? "wide" : "",
      });
    const unit = itocastCharts.unitName(card.treatments[dose.treatment]?.unit);
    fill(row, [
      field(dose, "treatment", "Treatment", {
        options: Object.keys(card.treatments),
        kind: "treatment",
        after: () => redraw(dose, "treatment"),
      }),
      field(chosen, "form", "Given as", {
        options: FORMS.slice(0, role === "given" ? 2 : 3),
        kind: "medium",
        after() {
          reform(card, dose, chosen.form);
          redraw(chosen, "form");
        },
      }),
      role === "choice" && [remove, h("span.break")],
      field(dose, form, { amount: "Amount", rate: "Rate", scale: "Scale" }[form], {
        as,
        required: true,
        kind: role === "choice" ? "wide" : "",
      }),
      form !== "scale" && field(dose, "unit", "Unit", { as: TEXT, placeholder: unit }),
      role !== "choice" && form !== "scale" && [remove, h("span.break")],
      field(dose, "time", "From", {
        as,
        kind: "time",
        ...(role === "given" ? { required: true } : { placeholder: "origin" }),
      }),
      role === "choice" && h("span.break"),
      form !== "scale" && [
        span("duration", "For", form === "rate" ? "on" : "at once"),
        span("every", "Every", "once"),
        field(dose, "count", "Times", { as }),
      ],
      role === "planned" && form === "scale" && remove,
      (role === "given" || dose.ongoing) && checkbox(dose, "ongoing", "ongoing"),
      others(dose, DOSE_FIELDS),
    ]);
    if (!owner) return;
    focusOn(owner, key);
    changed(row);
  }
  redraw();
  return role === "given" ? pastRow(draft, dose, row) : row;
}

export function questionRow({ card }, entry, remove, after) {
  const { question } = entry;
  const ordered = Object.keys(card.outcomes).filter((name) => card.outcomes[name].family !== "categorical");
  entry.chips = h("span.chips");
  return h(
    "div.row.entry",
    {},
    field(question, "outcome", "Outcome", { options: ordered, kind: "wide", after }),
    field(question, "ask", "Question", { options: ASKS, kind: "wide", after }),
    field(question, "above", "Above", { after }),
    field(question, "below", "Below", { after }),
    remove,
    others(question, ["outcome", "ask", "below", "above"]),
    entry.chips,
  );
}
