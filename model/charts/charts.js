// Fan charts of a forecast or a comparison, on Plotly.
//
// A view holds `reply` (as the API gives it, with the quantiles 0.05, 0.25, 0.5, 0.75 and 0.95),
// `readings` ({outcome: {times, values, levels}}), `doses` (those before the origin, shaped like
// a schedule), `timeUnit` and `timeZero`.
const itocastCharts = (() => {
  // Okabe and Ito's palette, which colour-blind readers can tell apart; dashes repeat the message.
  const COLOURS = ["0,114,178", "213,94,0", "0,158,115", "204,121,167", "230,159,0", "86,180,233"];
  const DASHES = ["solid", "dash", "dot", "dashdot"];
  const PAST = "110,110,110";
  const SECONDS = { s: 1, min: 60, h: 3600, d: 86400, wk: 604800, mo: 2629800, a: 31557600 };

  // Plotly reads a subset of HTML in any label.
  const text = (label) =>
    String(label).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll("%{", "%&#123;");
  const titled = (name, unit) => text(unit ? `${name} (${unit})` : name);

  function fan(x, summary, keep, { colour, dash, name }) {
    const pick = (values) => values.filter((_, i) => keep[i]);
    const at = pick(x);
    const line = (level) => pick(summary.quantiles[level]);
    const band = (low, high, opacity) => ({
      x: [...at, ...at.toReversed()],
      y: [...line(low), ...line(high).toReversed()],
      fill: "toself", fillcolor: `rgba(${colour},${opacity})`, mode: "none",
      hoverinfo: "skip", legendgroup: name, showlegend: false,
    });
    const median = {
      x: at, y: line("0.5"), mode: "lines", name, legendgroup: name,
      line: { color: `rgb(${colour})`, dash, width: 2 },
      customdata: line("0.05").map((low, i) => [low, line("0.95")[i]]),
      hovertemplate: "%{y:.4~g} (%{customdata[0]:.4~g} to %{customdata[1]:.4~g})",
    };
    return [band("0.05", "0.95", 0.13), band("0.25", "0.75", 0.2), median];
  }

  function stack(x, summary, { times, values, levels }, position, id) {
    const areas = levels.map((level, i) => ({
      x, y: summary.probabilities[level], stackgroup: id, mode: "lines", name: text(level),
      legend: "legend2", legendgroup: `level ${level}`, line: { width: 0.5, color: "white" },
      fillcolor: `hsl(${215 - (190 * i) / levels.length},45%,${88 - (62 * i) / (levels.length - 1)}%)`,
      hovertemplate: "%{y:.0%}",
    }));
    const read = {
      x: times.map(position), y: times.map(() => 1.08), mode: "text", hoverinfo: "skip",
      text: values.map((value) => text(levels[value])), showlegend: false,
    };
    return [...areas, read];
  }

  // Boluses and brief infusions stand as marks at their amount; if any dose is long, all that
  // take time are drawn as a rate.
  function dosing(doses, position, span, { colour, dash, name }, asRate) {
    const style = { name, legendgroup: name, showlegend: false };
    const marks = doses.filter((dose) => !asRate || !dose.duration);
    const infusions = doses
      .filter((dose) => asRate && dose.duration)
      .map((dose) => ({ ...dose, from: position(dose.time) }));
    const corners = [...span, ...infusions.flatMap((dose) => [dose.from, dose.from + dose.duration])]
      .filter((time) => time <= span[1])
      .sort((a, b) => a - b);
    const nudge = 1e-7 * (span[1] - span[0]);
    const rate = (time) => infusions
      .filter((dose) => dose.from <= time && time < dose.from + dose.duration)
      .reduce((sum, dose) => sum + dose.amount / dose.duration, 0);
    const traces = [{
      ...style, x: marks.map((dose) => position(dose.time)), y: marks.map((dose) => dose.amount),
      mode: "markers", marker: { color: `rgb(${colour})`, symbol: "triangle-down", size: 9, opacity: 0.8 },
    }];
    if (asRate) {
      traces.push({
        ...style, x: corners, y: corners.map((time) => rate(Math.min(time + nudge, span[1] - nudge))),
        mode: "lines", line: { color: `rgb(${colour})`, dash, shape: "hv" },
      });
    }
    return traces;
  }

  function panels({ reply, readings, doses, timeUnit }, position) {
    const x = reply.times.map(position);
    const origin = position(reply.origin);
    const slack = 1e-6 * (x.at(-1) - x[0]);
    const before = x.map((time) => time <= origin + slack);
    const after = x.map((time) => time >= origin - slack);
    const plans = Object.entries(reply.plans ?? { forecast: reply }).map(([key, plan], i) => ({
      ...plan, key, name: text(key), colour: COLOURS[i % COLOURS.length], dash: DASHES[i % DASHES.length],
    }));
    const past = { colour: PAST, dash: "solid", name: "history" };
    const found = [];
    for (const [outcome, read] of Object.entries(readings)) {
      const first = plans[0].outcomes[outcome];
      if (first.probabilities) {
        for (const plan of plans) {
          found.push({
            title: text(outcome) + (reply.plans ? `<br>${plan.name}` : ""), height: 0.7, share: true,
            traces: stack(x, plan.outcomes[outcome], read, position, String(found.length)),
          });
        }
        continue;
      }
      const dots = {
        x: read.times.map(position), y: read.values, mode: "markers", name: "readings",
        legendgroup: "readings", marker: { color: "black", size: 5 },
      };
      const fans = plans.flatMap((plan) => fan(x, plan.outcomes[outcome], after, plan));
      found.push({
        title: titled(outcome, first.unit), height: 1,
        traces: [...fan(x, first, before, past), ...fans, dots],
      });
      const others = plans.filter((plan) => reply.effects && Object.hasOwn(reply.effects, plan.key));
      if (others.length) {
        found.push({
          title: `${text(outcome)}<br>minus ${text(reply.reference)}`, height: 0.7,
          traces: others.flatMap((plan) => fan(x, reply.effects[plan.key][outcome], after, plan)),
        });
      }
    }
    const every = [...doses, ...plans.flatMap((plan) => plan.schedule)];
    for (const [treatment, all] of Map.groupBy(every, (dose) => dose.treatment)) {
      const own = (list) => list.filter((dose) => dose.treatment === treatment);
      const asRate = all.some((dose) => dose.duration > (x.at(-1) - origin) / 50);
      found.push({
        title: `${text(treatment)}<br>${text(all[0].unit ?? "")}${asRate ? `/${timeUnit}` : ""}`,
        height: 0.5, fromZero: true,
        traces: [
          ...dosing(own(doses), position, [x[0], origin], past, asRate),
          ...plans.flatMap((plan) => dosing(own(plan.schedule), position, [origin, x.at(-1)], plan, asRate)),
        ],
      });
    }
    return found;
  }

  function drawForecast(element, view) {
    const { reply, timeUnit, timeZero } = view;
    const stamped = typeof reply.origin === "string";
    const position = (time) =>
      stamped ? (Date.parse(time) - Date.parse(reply.origin)) / 1000 / SECONDS[timeUnit] : time;
    const since = stamped ? reply.origin : timeZero;
    const rows = panels(view, position);
    const total = rows.reduce((sum, row) => sum + row.height + 0.12, 0);
    const origin = position(reply.origin);
    const layout = {
      height: 110 + 210 * total, margin: { t: 40, r: 20, b: 50 }, hovermode: "x unified",
      legend: { orientation: "h", y: 1, yanchor: "bottom" },
      legend2: { y: 0.5, traceorder: "reversed", tracegroupgap: 0 },
      xaxis: {
        title: { text: text(since ? `${timeUnit} since ${since}` : `time (${timeUnit})`) },
        anchor: `y${rows.length > 1 ? rows.length : ""}`, zeroline: false,
      },
      shapes: [{ type: "line", x0: origin, x1: origin, yref: "paper", y0: 0, y1: 1, line: { width: 1, dash: "dot" } }],
    };
    const listed = new Set();
    let top = 1;
    const traces = rows.flatMap((row, i) => {
      const number = i ? i + 1 : "";
      layout[`yaxis${number}`] = {
        title: { text: row.title, font: { size: 12 } }, domain: [Math.max(top - row.height / total, 0), top],
        rangemode: row.fromZero ? "tozero" : "normal", automargin: true,
        ...(row.share ? { range: [0, 1.16], tickformat: ".0%", tickvals: [0, 0.5, 1] } : {}),
      };
      top -= (row.height + 0.12) / total;
      return row.traces.map((trace) => {
        const showlegend = trace.showlegend !== false && !listed.has(trace.legendgroup);
        if (showlegend) listed.add(trace.legendgroup);
        return { ...trace, showlegend, yaxis: `y${number}` };
      });
    });
    return Plotly.react(element, traces, layout, { responsive: true, displayModeBar: false });
  }

  return { drawForecast };
})();
