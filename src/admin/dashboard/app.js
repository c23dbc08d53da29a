// Starts the page and draws its frame. Events call `actions`, actions update the `state`, and each
// panel draws itself from the state.

import * as actions from "./actions.js";
import { token } from "./api.js";
import { drawClient } from "./client.js";
import { drawHealth } from "./health.js";
import { drawLists } from "./lists.js";
import { isStale, onUpdate, state, update } from "./state.js";
import { drawTraffic } from "./traffic.js";
import { element, find, moment, onSubmit, setText, setValue } from "./view.js";

const REFRESH_MS = 2000;

const range = find("#range", HTMLSelectElement);
const tokenField = find("#token", HTMLInputElement);

/** @param {State} state */
function problem(state) {
  const { figures, trouble } = state;
  if (figures && isStale(state)) {
    return `Stale: these figures are from ${moment(figures.received)}. ${trouble}`;
  }
  const failed = figures?.overview.replicas.find((replica) => replica.reload_error);
  return failed ? `The old config still serves.\n${failed.reload_error}` : trouble;
}

/** @param {State} state */
function drawFrame(state) {
  element("#sign-in").hidden = state.access === "granted";
  element("#wrong-token").hidden = state.access !== "wrong";
  element("#sign-out").hidden = state.access !== "granted" || !token.get();
  element("main").hidden = !state.figures;
  element("main").classList.toggle("stale", isStale(state));
  setText(element("#problem"), problem(state));
  setValue(range, state.view.seconds);
}

for (const draw of [drawFrame, drawHealth, drawTraffic, drawLists, drawClient]) onUpdate(draw);

onSubmit("#sign-in", () => {
  actions.signIn(tokenField.value.trim());
  tokenField.value = "";
});
element("#sign-out").onclick = () => actions.signOut();
range.onchange = () => {
  update({ view: { ...state.view, seconds: range.value } });
  actions.goTo(state.view);
};
addEventListener("hashchange", actions.followAddress);

async function poll() {
  if (!document.hidden && state.access === "granted") await actions.refresh();
  setTimeout(poll, REFRESH_MS);
}

poll();
// Figures go stale with time alone, as when a call hangs.
setInterval(() => update({}), 1000);
