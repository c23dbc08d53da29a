// The row of health badges. Green is only for what is known to be well.

import { isStale } from "./state.js";
import { fill, number, repeat } from "./view.js";

/** @typedef {[tone: "well" | "delayed" | "refused" | "unknown", text: string]} Badge */

/** @type {Record<Overview["redis"], Badge>} */
const REDIS = {
  up: ["well", "Redis up"],
  down: ["refused", "Redis down: showing this replica only"],
  none: ["unknown", "No Redis: counting in memory"],
};

/** @param {number} count @param {string} noun */
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/**
 * One badge for each upstream in trouble, as the replica that is worst off sees it, or one for all.
 * @param {Upstream[]} upstreams @returns {Badge[]}
 */
function upstreamBadges(upstreams) {
  const bestFirst = upstreams
    .filter((upstream) => upstream.breaker_refuses || upstream.failing)
    .sort((a, b) => Number(a.breaker_refuses) - Number(b.breaker_refuses) || a.failing - b.failing);
  /** @type {Map<string, Badge>} */
  const troubled = new Map();
  for (const { name, failing, servers, breaker_refuses } of bestFirst) {
    const trouble = `${failing} of ${plural(servers, "server")} failing`;
    const tone = breaker_refuses || failing === servers ? "refused" : "delayed";
    troubled.set(name, [tone, `${name}: ${breaker_refuses ? "breaker open" : trouble}`]);
  }
  if (troubled.size || !upstreams.length) return [...troubled.values()];
  const unchecked = new Set(upstreams.filter(({ checked }) => !checked).map(({ name }) => name));
  if (!unchecked.size) return [["well", "Upstreams healthy"]];
  return [["unknown", `${plural(unchecked.size, "upstream")} not checked`]];
}

const SHED = {
  no_slot: "found no slot",
  max_wait: "waited too long",
  queue_full: "met a full queue",
};

/** Each figure is the sum over the replicas. @param {Replica[]} replicas @returns {Badge[]} */
function overloadBadges(replicas) {
  const waiting = replicas.reduce((sum, { overload }) => sum + overload.waiting, 0);
  const limits = replicas.flatMap(({ overload }) => overload.limits);
  /** @type {Badge[]} */
  const all = waiting ? [["delayed", `${number(waiting)} waiting for a slot or a turn`]] : [];
  for (const name of new Set(limits.map((limit) => limit.name))) {
    const own = limits.filter((limit) => limit.name === name);
    const slots = own.reduce((sum, { adaptive }) => sum + (adaptive ?? 0), 0);
    if (slots) all.push(["unknown", `${name}: adapted to ${plural(slots, "slot")}`]);
    const reasons = Object.entries(SHED).flatMap(([reason, words]) => {
      const count = own.reduce((sum, { shed }) => sum + (shed[reason] ?? 0), 0);
      return count ? [`${number(count)} ${words}`] : [];
    });
    if (reasons.length) all.push(["unknown", `${name} since the start: ${reasons.join(", ")}`]);
  }
  return all;
}

/** @param {Replica[]} replicas @returns {Badge} */
function configBadge(replicas) {
  const failed = replicas.filter((replica) => replica.reload_error).length;
  if (failed) return ["refused", `Reload failed on ${plural(failed, "replica")}`];
  const waiting = new Set(replicas.flatMap((replica) => replica.needs_restart));
  if (waiting.size) return ["delayed", `Restart needed for ${[...waiting].join(", ")}`];
  return ["well", "Config loaded"];
}

/** @param {Overview} overview */
function badges({ redis, replicas, limits }) {
  const fallbacks = limits.reduce((sum, limit) => sum + limit.fallbacks, 0);
  const lost = replicas.reduce((sum, replica) => sum + replica.lost_states, 0);
  const evicts = replicas.some((replica) => replica.redis_evicts);

  const all = [REDIS[redis], ...upstreamBadges(replicas.flatMap(({ upstreams }) => upstreams))];
  if (redis === "up") all.unshift(["well", plural(replicas.length, "replica")]);
  if (fallbacks) all.push(["delayed", `${number(fallbacks)} decided without Redis`]);
  if (evicts) all.push(["delayed", "Redis evicts when full: set noeviction"]);
  if (lost) all.push(["delayed", `Redis lost state: ${plural(lost, "count")} put back`]);
  return [...all, ...overloadBadges(replicas), configBadge(replicas)];
}

/** @param {State} state */
export function drawHealth(state) {
  /** @type {Badge[]} */
  const unknown = [["unknown", "Health unknown"]];
  const known = state.figures ? badges(state.figures.overview) : [];
  repeat("#health", isStale(state) ? unknown : known, String, (badge, [tone, text]) => {
    badge.className = tone;
    fill(badge, { text });
  });
}
