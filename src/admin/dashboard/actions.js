// What the operator and the timer can do. Each action calls the API and updates the state. An
// answer is dropped if the part of the state that asked for it has been replaced meanwhile.

import * as api from "./api.js";
import { findClient } from "./search.js";
import { initialState, limitsOf, state, update, viewInAddress } from "./state.js";

const PAGE_SIZE = 100;

/** @param {View} view */
export function goTo(view) {
  location.hash = String(new URLSearchParams({ ...view }));
}

export function followAddress() {
  update({ view: viewInAddress() });
  refresh();
}

/** @param {string} token */
export function signIn(token) {
  api.token.set(token);
  refresh();
}

export function signOut(/** @type {State["access"]} */ access = "asking") {
  api.token.forget();
  update({ ...initialState(), access });
}

export async function refresh() {
  const { view } = state;
  try {
    const [overview] = await Promise.all([api.overview(view), refreshClient()]);
    const figures = { overview, view, received: Date.now() };
    if (view === state.view) update({ access: "granted", figures, trouble: "" });
  } catch (error) {
    if (view !== state.view) return;
    const isLocked = error instanceof api.Refusal && error.status === 401;
    if (isLocked) signOut(api.token.get() ? "wrong" : "asking");
    else update({ trouble: api.explain(error) });
  }
}

/** @param {Found} old @param {ClientStatus} status */
function withStatus(old, status) {
  const shown = { who: old.who, status, problem: "" };
  return { shown, found: state.found.map((each) => (each.who === old.who ? shown : each)) };
}

async function refreshClient() {
  const { shown, busy } = state;
  if (!shown || busy) return;
  const change = await api.client("show", shown.who).then(
    (status) => withStatus(shown, status),
    (error) => ({ shown: { ...shown, problem: api.explain(error) } }),
  );
  if (shown === state.shown) update(change);
}

/** @param {Search} search */
export function edit(search) {
  update({ search, found: [], shown: null, busy: false, outcome: "" });
}

/** @param {string} limit */
export function chooseLimit(limit) {
  const parts = limitsOf(state).find(({ name }) => name === limit)?.key.length ?? 1;
  edit({ limit, values: Array.from({ length: parts }, (_, at) => state.search.values[at] ?? "") });
}

export async function lookUp() {
  const search = { ...state.search };
  update({ search, found: [], shown: null, busy: true, outcome: "Looking…" });
  const change = await findClient(search, state).then(
    (found) => ({ found, shown: found[0], outcome: "" }),
    (error) => ({ outcome: api.explain(error) }),
  );
  if (search === state.search) update({ ...change, busy: false });
}

/**
 * Looks up a client from one of the lists. An address goes as such, so that a ban is listed by it.
 * @param {string} limit @param {{key: string | null, fingerprint: string}} client
 */
export function pick(limit, { key, fingerprint }) {
  const parts = limitsOf(state).find(({ name }) => name === limit)?.key ?? [];
  const address = parts.join() === "ip" && key;
  edit({ limit, values: [address || `#${fingerprint}`, ...parts.slice(1).map(() => "")] });
  return lookUp();
}

/** @param {string} verb @param {Change} change @param {string} done */
export async function changeClient(verb, change, done) {
  if (!state.shown || state.busy) return;
  const shown = { ...state.shown };
  update({ shown, busy: true, outcome: "Working…" });
  const unknown = "Outcome unknown: Tidegate did not answer.";
  const result = await api.client(verb, { ...shown.who, ...change }).then(
    (status) => ({ ...withStatus(shown, status), outcome: done }),
    (error) => ({ outcome: error instanceof api.Refusal ? error.message : unknown }),
  );
  if (shown === state.shown) update({ ...result, busy: false });
  refresh();
}

/** @param {ListQuery} query */
export function startListing(query) {
  const page = { clients: [], scanned: 0, total: null, next: null };
  update({ listing: { ...page, query, started: Date.now(), loading: false, problem: "" } });
  return listMore();
}

export const listMore = () =>
  loadListing(async ({ query, next, clients }, amend) => {
    const asked = { ...query, cursor: next, count: PAGE_SIZE };
    const page = await api.list(asked, (scanned) => amend({ scanned }));
    amend({ ...page, clients: [...clients, ...page.clients] });
  });

export const downloadListing = () =>
  loadListing(async ({ query }) => {
    const href = URL.createObjectURL(await api.listAsCsv(query));
    Object.assign(document.createElement("a"), { href, download: `${query.limit}.csv` }).click();
    URL.revokeObjectURL(href);
  });

/** @param {(listing: Listing, amend: (change: Partial<Listing>) => void) => Promise<void>} load */
async function loadListing(load) {
  const { listing } = state;
  if (!listing || listing.loading) return;
  const amend = (/** @type {Partial<Listing>} */ change) => {
    if (state.listing?.query === listing.query)
      update({ listing: { ...state.listing, ...change } });
  };
  amend({ loading: true, problem: "" });
  await load(listing, amend).catch((error) => amend({ problem: api.explain(error) }));
  amend({ loading: false });
}
