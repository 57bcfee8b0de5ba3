// Showing a forecast or a comparison, and a search's plans.
import { aside, button, byId, fill, h, swatch, table } from "./dom.js";
import { fold } from "./draft.js";
import { goTo } from "./fields.js";
import {
  chance,
  counted,
  describeAnswer,
  describeDose,
  describeQuestion,
  isChance,
  number,
  percent,
  prose,
  signed,
  withUnit,
} from "./words.js";

export function notice(message, { title, bad, action } = {}) {
  return h("li", { className: bad ? "bad" : "" }, title && h("b", {}, `${title} `), prose(message), " ", action);
}

export const pointing = (request, pointer) => button("Show", () => goTo(request, pointer), "link");

export function warnings({ request, reply }) {
  const degraded = notice("Read the warnings before you rely on it.", { title: "This answer is degraded.", bad: true });
  return [
    reply.status === "degraded" && degraded,
    reply.warnings.map(({ code, message, pointer }) =>
      notice(message, { bad: code === "no_plan_meets_limits", action: pointer && pointing(request, pointer) }),
    ),
  ];
}

function atEnd({ quantiles, probabilities }, format) {
  if (!quantiles) {
    const chances = Object.entries(probabilities).map(([level, each]) => [level, each.at(-1)]);
    const [level, likeliest] = chances.reduce((best, each) => (each[1] > best[1] ? each : best));
    return [`${level} `, aside(`(likeliest, ${chance(likeliest)})`)];
  }
  const at = (level) => format(quantiles[level].at(-1));
  return [`${at("0.5")} `, aside(`(${at("0.05")} to ${at("0.95")})`)];
}

function summary(card, { request, reply }, plans) {
  const across = (label, cell) => [label, ...plans.map(cell)];
  const ahead = `in ${card.horizon} ${card.time_unit}`;
  const rows = Object.entries(card.outcomes).flatMap(([name, { unit, levels }]) => {
    const difference = ({ key }) =>
      key === reply.reference ? aside("reference") : atEnd(reply.effects[key][name], signed);
    return [
      across(`${withUnit(name, unit)} ${ahead}`, (plan) =>
        atEnd(plan.outcomes[name], levels ? (at) => levels[at] : number),
      ),
      plans.length > 1 && !levels && across(aside(`difference from ${reply.reference}`), difference),
    ];
  });
  for (const [name, question] of Object.entries(request.questions)) {
    rows.push(across(describeQuestion(question), (plan) => h("b", {}, describeAnswer(question, plan.answers[name]))));
  }
  for (const [name, { unit }] of Object.entries(card.treatments)) {
    const total = ({ schedule }) => schedule.reduce((sum, dose) => sum + (dose.treatment === name) * dose.amount, 0);
    rows.push(across(`Total ${withUnit(name, unit)}`, (plan) => number(total(plan))));
  }
  return table(
    "Summary",
    across("Median (90% interval)", (plan, i) => [swatch(i), plan.key]),
    rows.filter(Boolean),
  );
}

function thresholds(card, questions) {
  return Object.keys(card.outcomes).flatMap((outcome) =>
    Object.values(questions)
      .filter((question) => fold(question.outcome) === fold(outcome))
      .flatMap(({ below, above }) => [below, above])
      .filter((value) => typeof value === "number")
      .map((value) => ({ outcome, value })),
  );
}

export function showForecast(draft, exchange) {
  const { card } = draft;
  const { request, reply } = exchange;
  const order = reply.plans ? draft.plans.map((plan) => plan.name) : ["forecast"];
  const plans = order.map((key) => ({ key, ...(reply.plans ? reply.plans[key] : reply) }));
  byId("results-title").textContent = plans.length > 1 ? "Plans compared" : "Forecast";
  fill(byId("summary"), summary(card, exchange, plans));
  for (const { name, question, chips } of draft.questions) {
    fill(
      chips,
      plans.map((plan, i) =>
        h("span", {}, swatch(i), `${plan.key} `, h("b", {}, describeAnswer(question, plan.answers[name]))),
      ),
    );
  }
  return itocastCharts.drawForecast(byId("chart"), {
    reply,
    order,
    ...reply.history,
    timeUnit: card.time_unit,
    timeZero: card.time_zero,
    thresholds: thresholds(card, request.questions),
  });
}

/** `adopt` is called with a ranked plan that the user wants to see on the chart. */
export function showSearch(card, { request, reply }, adopt) {
  const { choices, questions, goal, limits } = request;
  const fields = (choice, varied) => Object.keys(choice).filter((key) => Array.isArray(choice[key]) === varied);
  const asked = [...new Set([goal.question, ...Object.keys(limits)])].filter(Boolean);
  const treatments = Object.keys(card.treatments);
  const role = (name) =>
    name === goal.question
      ? `goal: ${goal.best}`
      : Object.entries(limits[name])
          .map(([side, bound]) => `${side.replace("_", " ")} ${percent(bound)}`)
          .join(", ");
  const head = [
    "Rank",
    ...choices.map((choice) => describeDose(choice, fields(choice, false), card)),
    ...asked.map((name) => [describeQuestion(questions[name]), h("br"), aside(`(${role(name)})`)]),
    ...treatments.map((name) => `Total ${withUnit(name, card.treatments[name].unit)}`),
    "Chart",
  ];
  const rows = reply.plans.map((plan) => [
    [plan.rank, " ", !plan.meets_limits && h("span.badge.caution", {}, "breaks a limit")],
    ...choices.map((choice, i) => h("b", {}, describeDose(plan.plan[i], fields(choice, true), card) || "as given")),
    ...asked.map((name) => describeAnswer(questions[name], plan.answers[name])),
    ...treatments.map((name) => number(plan.total_dose[name])),
    Object.assign(
      button("Compare", () => adopt(plan), "link"),
      { ariaLabel: `Compare rank ${plan.rank}` },
    ),
  ]);
  byId("search-status").textContent = `From ${counted(reply.candidates.searched, "candidate")}`;
  fill(byId("ranking"), table("Ranked plans", head, rows));
  const aim = questions[goal.question];
  const shares = !aim || aim.ask === "time_in_range" || isChance(aim);
  return itocastCharts.drawTradeOff(byId("trade-off"), {
    reply,
    goal: aim ? describeQuestion(aim) : "Total dose",
    shares,
  });
}
