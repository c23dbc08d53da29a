// All that the page knows. Only `update` changes it, and the whole page is then drawn from it, so
// no part can show one thing while another acts on something else.

const RANGES = ["300", "900", "3600"];
/** Figures older than this are stale, even if no refresh has failed yet. */
const FRESH_MS = 7000;

/** @returns {View} */
export function viewInAddress() {
  const { seconds, route, limit } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const scope = route ? { route } : limit ? { limit } : {};
  return { seconds: RANGES.includes(seconds) ? seconds : "3600", ...scope };
}

/** @returns {State} */
export const initialState = () => ({
  access: "granted",
  view: viewInAddress(),
  figures: null,
  trouble: "",
  search: { limit: "", values: [""] },
  found: [],
  shown: null,
  busy: false,
  outcome: "",
  listing: null,
});

/** @type {Readonly<State>} */
export let state = initialState();

/** @type {((state: State) => void)[]} */
const drawers = [];

/** @param {(state: State) => void} draw */
export const onUpdate = (draw) => drawers.push(draw);

/** @param {Partial<State>} change */
export function update(change) {
  state = { ...state, ...change };
  for (const draw of drawers) draw(state);
}

/** @param {State} state */
export const isStale = ({ figures, trouble }) =>
  figures !== null && (trouble !== "" || Date.now() - figures.received > FRESH_MS);

/** @param {State} state */
export const limitsOf = ({ figures }) => figures?.overview.limits ?? [];
