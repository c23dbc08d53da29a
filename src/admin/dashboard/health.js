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
  return [...all, configBadge(replicas)];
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
