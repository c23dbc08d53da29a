// Finds the client that the operator means. Text is a key, unless it is an id as the page shows
// them: # and at least 12 digits of a fingerprint.

import * as api from "./api.js";
import { limitsOf } from "./state.js";

const ID = /^#([0-9a-f]{12,32})$/i;
/** With no limit chosen, this many are asked, the most refusing first. */
const MOST_LIMITS = 32;

/** The client under each limit that it could be of, the likeliest first. */
export async function findClient(/** @type {Search} */ search, /** @type {State} */ state) {
  const key = search.values.map((value) => value.trim());
  const id = key[0]?.match(ID)?.[1].toLowerCase();
  const fits = (/** @type {LimitRow} */ limit) =>
    search.limit ? limit.name === search.limit : id || limit.key.length === 1;
  const limits = limitsOf(state).filter(fits).slice(0, MOST_LIMITS);
  if (!limits.length) throw new api.Refusal(404, "Choose a limit.");

  const name = id ? { fingerprint: await wholeFingerprint(id, limits, state) } : { key };
  const answers = await Promise.allSettled(
    limits.map(async (limit) => {
      const who = { limit: limit.name, ...name };
      const status = await api.client("show", who);
      // A bare address meant a client that sent no key. It must still do so after a reset.
      const isKeyless = !id && status.key?.startsWith("ip:") && key.length === 1;
      return { who: isKeyless ? { ...who, key: [String(status.key)] } : who, status, problem: "" };
    }),
  );
  const found = answers.flatMap((answer) => (answer.status === "fulfilled" ? answer.value : []));
  // A key that does not suit one limit, such as text for an address, may suit another.
  const errors = answers.flatMap((answer) => (answer.status === "rejected" ? answer.reason : []));
  const failure = errors.find((error) => !found.length || error.status !== 400);
  if (failure) throw failure;
  return found.sort((a, b) => likelihood(b.status) - likelihood(a.status));
}

/** @param {ClientStatus} status */
export const isKnown = ({ used, previous, banned, assigned }) =>
  Boolean(used || previous || banned || assigned);

/** @param {ClientStatus} status */
const likelihood = (status) =>
  Number(status.banned) * 8 +
  Number(isKnown(status)) * 4 +
  Math.min(status.used / (status.limit || 1), 1) * 2 +
  Number(status.key !== null) / 1000;

/** @param {string} start @param {LimitRow[]} limits @param {State} state */
async function wholeFingerprint(start, limits, { figures, listing }) {
  if (start.length === 32) return start;
  const onPage = [figures?.overview.most_refused, figures?.overview.bans, listing?.clients].flat();
  const seen = onPage.find((client) => client?.fingerprint.startsWith(start));
  if (seen) return seen.fingerprint;
  for (const { name } of limits) {
    const { clients } = await api.list({ limit: name, fingerprint: start });
    if (clients.length) return clients[0].fingerprint;
  }
  throw new api.Refusal(404, "No client with that id has anything counted.");
}
