// The panel that looks up, resets, bans and unbans one client.

import * as api from "./api.js";
import { element, fill, find, repeat, span } from "./view.js";

const limit = find("#limit", HTMLSelectElement);
const knownBy = find("#known-by", HTMLSelectElement);
const typed = find("#who", HTMLTextAreaElement);
const form = find("#look-up", HTMLFormElement);
const outcome = element("#outcome");
const panel = element("#standing");

/** The client on show. The buttons act on it, whatever has been typed since. @type {Who} */
let shown;

/** @param {ClientStatus} status */
function show(status) {
  const left = `${status.remaining.toLocaleString("en")} of ${status.limit.toLocaleString("en")} left`;
  const detail = [
    `Limit ${status.name}`,
    status.plan && `plan ${status.plan}`,
    status.exempt && "exempt",
    status.local && "as this replica counts",
    status.reset > 0 && !status.banned && `full again in ${span(status.reset)}`,
  ];
  fill(panel, {
    verdict: status.banned ? `Banned for ${span(status.retry_after)}` : left,
    detail: detail.filter(Boolean).join(" · "),
    fingerprint: status.fingerprint,
  });
  find("#remaining", HTMLMeterElement).value = status.remaining / (status.limit || 1);
  find("#unban", HTMLButtonElement).disabled = !status.banned;
}

/** @param {string} action @param {Who & {for?: string}} who @param {string} done */
async function act(action, who, done = "") {
  try {
    const status = await api.client(action, who);
    shown = { limit: status.name, fingerprint: status.fingerprint, plan: status.plan };
    show(status);
    panel.hidden = false;
    outcome.textContent = done;
  } catch (error) {
    panel.hidden ||= action === "show";
    outcome.textContent = api.explain(error);
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const lines = typed.value.split("\n").filter(Boolean);
  const who = knownBy.value === "key" ? { key: lines } : { fingerprint: typed.value.trim() };
  act("show", { limit: limit.value, ...who });
});

element("#reset").onclick = () => act("reset", shown, "The budget is full again.");
element("#unban").onclick = () => act("unban", shown, "The ban is lifted.");
element("#ban").onclick = () =>
  act("ban", { ...shown, for: find("#ban-for", HTMLInputElement).value });

/** @param {Row[]} limits */
export function offerLimits(limits) {
  const names = limits.map(({ name }) => name).sort();
  repeat("#limit", names, (option, name) => fill(option, { name }));
}

/** @param {RefusedClient} client */
export function lookUp({ limit: name, fingerprint, plan }) {
  limit.value = name;
  knownBy.value = "fingerprint";
  typed.value = fingerprint;
  act("show", { limit: name, fingerprint, plan }).then(() =>
    panel.scrollIntoView({ block: "nearest" }),
  );
}
