// The three lists of clients: the most refused, the banned, and all of one limit.

import { downloadListing, listMore, pick, startListing } from "./actions.js";
import { limitsOf } from "./state.js";
import * as view from "./view.js";

const { clientName, element, exact, fill, find, moment } = view;

/** @type {Record<string, Partial<ListQuery>>} */
const FILTERS = { over: { over: "80%" }, banned: { banned: true }, assigned: { assigned: true } };

/**
 * @template {RefusedClient | ClientStatus} Client
 * @param {string} selector @param {Client[]} clients
 * @param {(client: Client) => [fields: Record<string, string>, share?: number]} describe
 */
function drawClients(selector, clients, describe) {
  const limitOf = (/** @type {RefusedClient | ClientStatus} */ client) =>
    "name" in client ? client.name : client.limit;
  const idOf = (/** @type {Client} */ client) => `${client.fingerprint} ${limitOf(client)}`;
  view.repeat(selector, clients, idOf, (row, client) => {
    const [fields, share = 0] = describe(client);
    fill(row, { who: clientName(client), ...fields });
    row.style.setProperty("--share", String(Math.min(share, 1)));
    row.onclick = async () => {
      await pick(limitOf(client), client);
      element("#client").scrollIntoView({ block: "nearest" });
    };
  });
}

/** @param {Overview} overview */
function drawOverviewLists({ most_refused, bans, redis }) {
  element("#nobody").hidden = most_refused.length > 0;
  drawClients("#clients", most_refused, ({ limit, plan, shadow, refusals }) => [
    {
      limit: [limit, plan, shadow && "shadow"].filter(Boolean).join(" · "),
      refusals: view.number(refusals),
    },
    refusals / most_refused[0].refusals,
  ]);
  const none = redis === "down" ? "Bans cannot be read while Redis is down." : "None.";
  view.setText(element("#no-bans"), bans.length ? "" : none);
  drawClients("#bans", bans, ({ name, ban_ends }) => [
    { limit: name, ends: ban_ends ? moment(ban_ends) : "" },
  ]);
}

/** @param {Listing} listing */
function progress({ query, total, scanned, started, loading, problem }) {
  if (problem) return problem;
  if (total === null) return `Read ${exact(scanned)} clients so far…`;
  const summary = `${exact(total)} under ${query.limit}, as of ${moment(started)}`;
  return loading ? `${summary}. Loading…` : `${summary}.`;
}

/** @param {State} state */
export function drawLists(state) {
  const { figures, listing } = state;
  if (figures) drawOverviewLists(figures.overview);
  const limits = limitsOf(state).map(({ name }) => name);
  view.offer("#list-limit", limits.sort());
  view.setText(element("#list-status"), listing ? progress(listing) : "");
  element("#listing").hidden = element("#download").hidden = !listing?.clients.length;
  element("#more").hidden = !listing?.next;
  const listed = listing?.clients ?? [];
  drawClients("#listed", listed, ({ used, limit, unit, plan, previous, ban_ends }) => [
    {
      ban: ban_ends ? `banned until ${moment(ban_ends)}` : "",
      plan: plan ?? "",
      previous: previous === null ? "" : exact(previous),
      used: `${exact(used)} of ${exact(limit)}${unit ? ` ${unit}` : ""}`,
    },
    used / (limit || 1),
  ]);
}

view.onSubmit("#list", () => {
  const filter = FILTERS[find("#list-only", HTMLSelectElement).value];
  startListing({ limit: find("#list-limit", HTMLSelectElement).value, ...filter });
});
element("#more").onclick = listMore;
element("#download").onclick = downloadListing;
