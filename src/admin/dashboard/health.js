// The row of health badges.

import { fill, number, repeat } from "./view.js";

/** @typedef {[tone: "well" | "delayed" | "refused" | "upstream", text: string]} Badge */

/** @type {Record<Overview["redis"], Badge>} */
const REDIS = {
  up: ["well", "Redis up"],
  down: ["refused", "Redis down: showing this replica only"],
  none: ["upstream", "No Redis: counting in memory"],
};

/** @param {number} count @param {string} noun */
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** One badge for each upstream in trouble, as the replica that is worst off sees it. */
function upstreamBadges(/** @type {Replica[]} */ replicas) {
  const bestFirst = replicas
    .flatMap((replica) => replica.upstreams)
    .filter((upstream) => upstream.breaker_open || upstream.healthy < upstream.servers)
    .sort((a, b) => Number(a.breaker_open) - Number(b.breaker_open) || b.healthy - a.healthy);
  /** @type {Map<string, Badge>} */
  const badges = new Map();
  for (const { name, healthy, servers, breaker_open } of bestFirst) {
    const trouble = breaker_open ? "breaker open" : `${healthy} of ${servers} servers up`;
    badges.set(name, [breaker_open || !healthy ? "refused" : "delayed", `${name}: ${trouble}`]);
  }
  return [...badges.values()];
}

/** @param {Overview} overview */
export function showHealth({ redis, replicas, limits }) {
  const stale = replicas.filter((replica) => replica.reload_error).length;
  const fallbacks = limits.reduce((sum, limit) => sum + limit.fallbacks, 0);
  const lost = replicas.reduce((sum, replica) => sum + replica.lost_states, 0);
  const evicts = replicas.some((replica) => replica.redis_evicts);
  const troubled = upstreamBadges(replicas);

  const badges = [REDIS[redis], ...troubled];
  if (redis === "up") badges.unshift(["well", plural(replicas.length, "replica")]);
  if (fallbacks) badges.push(["delayed", `${number(fallbacks)} decided without Redis`]);
  if (evicts) badges.push(["delayed", "Redis evicts when full: set noeviction"]);
  if (lost) badges.push(["delayed", `Redis lost state ${plural(lost, "time")}`]);
  if (!troubled.length) badges.push(["well", "Upstreams healthy"]);
  badges.push(
    stale ? ["refused", `Reload failed on ${plural(stale, "replica")}`] : ["well", "Config loaded"],
  );
  repeat("#health", badges, (badge, [tone, text]) => {
    badge.className = tone;
    fill(badge, { text });
  });
}
