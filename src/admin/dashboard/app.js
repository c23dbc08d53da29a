// Polls the overview and shows it, for all traffic or for one route or limit.

import * as api from "./api.js";
import { drawCharts } from "./charts.js";
import { lookUp, offerLimits } from "./client.js";
import { showHealth } from "./health.js";
import { element, fill, find, number, percent, repeat, share } from "./view.js";

const REFRESH_MS = 2000;

const range = find("#range", HTMLSelectElement);
const signIn = element("#sign-in");
const problem = element("#problem");

/** The address's fragment holds the scope, so a link or the Back button restores it. */
const scope = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {Counts} counts */
const figures = (counts) => ({
  ...Object.fromEntries(Object.entries(counts).map(([name, count]) => [name, number(count)])),
  share: percent(share(counts, "refused")),
});

/** @param {"route" | "limit"} kind @param {Row[]} rows */
function showRows(kind, rows) {
  repeat(`#${kind}s`, rows, (row, { name, budget = "", ...counts }) => {
    fill(row, { ...figures(counts), name, budget });
    row.style.setProperty("--share", String(share(counts, "refused")));
    row.onclick = () => {
      location.hash = String(new URLSearchParams({ [kind]: name }));
    };
  });
}

/** @param {RefusedClient[]} clients */
function showClients(clients) {
  element("#nobody").hidden = clients.length > 0;
  repeat("#clients", clients, (row, client) => {
    const notes = [client.plan, client.shadow && "shadow"].filter(Boolean);
    fill(row, {
      who: client.key ?? `#${client.fingerprint.slice(0, 12)}`,
      limit: [client.limit, ...notes].join(" · "),
      refusals: number(client.refusals),
    });
    row.style.setProperty("--share", String(client.refusals / clients[0].refusals));
    row.onclick = () => lookUp(client);
  });
}

/** @param {Overview} overview */
function show(overview) {
  const { route, limit } = scope();
  const title = route ? `Route ${route}` : limit && `Limit ${limit}`;
  element("main").hidden = false;
  element("#scope").textContent = title || "All traffic";
  element("#everything").hidden = !title;
  fill(element("#totals"), figures(overview.total));
  drawCharts(overview.points);
  showHealth(overview);
  showRows("limit", overview.limits);
  showRows("route", overview.routes);
  showClients(overview.most_refused);
  offerLimits(overview.limits);
  const failed = overview.replicas.find((replica) => replica.reload_error);
  problem.textContent = failed ? `The old config still serves.\n${failed.reload_error}` : "";
}

let latest = 0;

async function refresh() {
  const mine = ++latest;
  try {
    const overview = await api.overview({ seconds: range.value, ...scope() });
    signIn.hidden = true;
    if (mine === latest) show(overview);
  } catch (error) {
    const locked = error instanceof api.Refusal && error.status === 401;
    signIn.hidden = !locked;
    element("main").hidden ||= locked;
    problem.textContent = locked && !api.token.get() ? "" : api.explain(error);
  }
}

async function poll() {
  if (!document.hidden && signIn.hidden) await refresh();
  setTimeout(poll, REFRESH_MS);
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  api.token.set(find("#token", HTMLInputElement).value.trim());
  refresh();
});
element("#everything").onclick = () => {
  location.hash = "";
};
range.addEventListener("change", refresh);
addEventListener("hashchange", refresh);
poll();
