// The totals, the charts, and the tables of limits and routes.

import { goTo } from "./actions.js";
import { drawCharts } from "./charts.js";
import { state } from "./state.js";
import { element, fill, number, percent, repeat, setText, share } from "./view.js";

/** @param {Counts} counts */
const inWords = (counts) => ({
  ...Object.fromEntries(Object.entries(counts).map(([name, count]) => [name, number(count)])),
  share: percent(share(counts, "refused")),
});

/** @param {"route" | "limit"} kind @param {(Row & {budget?: string})[]} rows */
function drawRows(kind, rows) {
  const byName = (/** @type {Row} */ row) => row.name;
  repeat(`#${kind}s`, rows, byName, (row, { name, budget = "", ...counts }) => {
    fill(row, { ...inWords(counts), name, budget });
    row.style.setProperty("--share", String(share(counts, "refused")));
    row.onclick = () => goTo({ seconds: state.view.seconds, [kind]: name });
  });
}

/** @param {State} state */
export function drawTraffic({ figures }) {
  if (!figures) return;
  const { overview, view } = figures;
  const title = view.route ? `Route ${view.route}` : view.limit && `Limit ${view.limit}`;
  setText(element("#scope"), title || "All traffic");
  element("#everything").hidden = !title;
  fill(element("#totals"), inWords(overview.total));
  drawCharts(overview.points);
  drawRows("limit", overview.limits);
  drawRows("route", overview.routes);
}

element("#everything").onclick = () => goTo({ seconds: state.view.seconds });
