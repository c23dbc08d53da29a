// Puts values on the page. All go through textContent, so a client's key is never markup.

/** @template {Element} T @param {string} selector @param {new () => T} type @returns {T} */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${selector}`);
}

/** @param {string} selector */
export const element = (selector) => find(selector, HTMLElement);

/** @param {HTMLElement} root @param {Record<string, string>} fields */
export function fill(root, fields) {
  for (const slot of [root, ...root.querySelectorAll("[data-field]")]) {
    const text = fields[slot.getAttribute("data-field") ?? ""];
    if (text !== undefined && slot.textContent !== text) slot.textContent = text;
  }
}

/**
 * Keeps one copy of the container's template for each item. Copies are reused, so that a refresh
 * does not take the focus or a selection away.
 * @template T
 * @param {string} selector @param {T[]} items @param {(copy: HTMLElement, item: T) => void} show
 */
export function repeat(selector, items, show) {
  const container = element(selector);
  const template = find(`${selector} > template`, HTMLTemplateElement);
  while (container.childElementCount <= items.length) {
    container.append(document.importNode(template.content, true));
  }
  [...container.children].slice(1).forEach((copy, at) => {
    if (at >= items.length) copy.remove();
    else if (copy instanceof HTMLElement) show(copy, items[at]);
  });
}

export const number = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumFractionDigits: 1,
}).format;

export const percent = new Intl.NumberFormat("en", {
  style: "percent",
  maximumFractionDigits: 1,
}).format;

/** @param {Counts} counts @param {"refused" | "upstream_429"} part */
export const share = (counts, part) => counts[part] / (counts.admitted + counts.refused || 1);

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86_400)} days`;
}
