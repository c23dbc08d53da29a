// The panel that looks up one client, and resets, bans or moves it to a plan.

import { changeClient, chooseLimit, edit, lookUp } from "./actions.js";
import { isKnown } from "./search.js";
import { limitsOf, state, update } from "./state.js";
import * as view from "./view.js";

const { element, exact, fill, find, moment, span } = view;

const limitField = find("#limit", HTMLSelectElement);
const plan = find("#plan", HTMLSelectElement);

/** @param {string} selector */
const typed = (selector) => find(selector, HTMLInputElement).value.trim();

/** @param {State} state */
function drawSearch(state) {
  const { limit, values } = state.search;
  const limits = limitsOf(state);
  const parts = limits.find(({ name }) => name === limit)?.key;
  view.offer("#limit", limits.map(({ name }) => name).sort());
  view.setValue(limitField, limit);
  const byPlace = (/** @type {string} */ _, /** @type {number} */ at) => String(at);
  view.repeat("#who", values, byPlace, (label, value, at) => {
    fill(label, { part: parts?.[at] ?? "Key, address or #id" });
    const field = label.querySelector("input");
    if (!field) return;
    view.setValue(field, value);
    field.oninput = () => edit({ limit, values: values.with(at, field.value) });
  });
}

/** @param {Found} shown @param {string[]} plans */
function drawStanding({ status, problem }, plans) {
  const { previous, ban_ends, plan_ends } = status;
  const unit = status.unit ? ` ${status.unit}` : "";
  const detail = [
    `Limit ${status.name}`,
    status.plan && `${status.assigned ? "assigned plan" : "plan"} ${status.plan}`,
    plan_ends && `until ${moment(plan_ends)}`,
    `${exact(status.used)}${unit} used`,
    previous !== null && `${exact(previous)} in the last period`,
    status.local && "as this replica counts",
    status.reset > 0 && !status.banned && `full again in ${span(status.reset)}`,
  ];
  const left = `${exact(status.remaining)} of ${exact(status.limit)}${unit} left`;
  const verdict = ban_ends ? `Banned until ${moment(ban_ends)}` : left;
  fill(element("#standing"), {
    verdict: (problem ? "Stale: " : "") + (status.exempt ? "Exempt" : verdict),
    detail: detail.filter(Boolean).join(" · "),
    who: [status.key, `#${status.fingerprint}`].filter(Boolean).join(" · "),
  });
  element("#standing").classList.toggle("stale", problem !== "");
  find("#remaining", HTMLMeterElement).value = status.remaining / (status.limit || 1);
  find("#unban", HTMLButtonElement).disabled = !status.banned;
  find("#clear-plan", HTMLButtonElement).disabled = !status.assigned;
  element("#assign").hidden = !plans.length;
  view.offer("#plan", plans);
}

/** @param {Found | null} shown */
function hint(shown) {
  if (!shown) return "Type a key, an address or an #id, or pick a client from a list.";
  if (shown.problem || isKnown(shown.status) || shown.status.exempt) return shown.problem;
  return "Nothing is counted for this client. An id starts with #, and ip:ADDRESS is a client that sent no key.";
}

/** @param {State} state */
export function drawClient(state) {
  const { found, shown, outcome } = state;
  drawSearch(state);
  element("#found").hidden = found.length < 2;
  const byLimit = (/** @type {Found} */ each) => each.who.limit;
  view.repeat("#found", found, byLimit, (button, each) => {
    fill(button, { name: each.who.limit });
    button.ariaPressed = String(each.who === shown?.who);
    button.onclick = () => update({ shown: each, busy: false, outcome: "" });
  });
  element("#standing").hidden = !shown;
  const limit = limitsOf(state).find(({ name }) => name === shown?.who.limit);
  if (shown) drawStanding(shown, limit?.plans ?? []);
  view.setText(element("#outcome"), outcome || hint(shown));
}

limitField.onchange = () => {
  chooseLimit(limitField.value);
  if (state.search.values.every(Boolean)) lookUp();
};
view.onSubmit("#look-up", lookUp);
element("#reset").onclick = () => changeClient("reset", {}, "The client was reset.");
element("#unban").onclick = () => changeClient("unban", {}, "The ban was lifted.");
view.onSubmit("#ban", () => changeClient("ban", { for: typed("#ban-for") }, "The ban was set."));
view.onSubmit("#assign", () => {
  const change = { to: plan.value, for: typed("#plan-for") || undefined };
  changeClient("plan", change, "The plan was assigned.");
});
element("#clear-plan").onclick = () =>
  changeClient("plan", { clear: true }, "The file decides its plan again.");
