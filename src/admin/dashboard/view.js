// Puts values on the page. All go through textContent, so a client's key is never markup.

/** @template {Element} T @param {string} selector @param {new () => T} type @returns {T} */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${selector}`);
}

/** @param {string} selector */
export const element = (selector) => find(selector, HTMLElement);

/** @param {string} selector @param {() => void} submit */
export function onSubmit(selector, submit) {
  element(selector).onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
}

/** Writing the same text again would end a selection. @param {Element} slot @param {string} text */
export function setText(slot, text) {
  if (slot.textContent !== text) slot.textContent = text;
}

/** @param {HTMLInputElement | HTMLSelectElement} field @param {string} value */
export function setValue(field, value) {
  if (field.value !== value) field.value = value;
}

/** @param {HTMLElement} root @param {Record<string, string>} fields */
export function fill(root, fields) {
  for (const slot of [root, ...root.querySelectorAll("[data-field]")]) {
    const text = fields[slot.getAttribute("data-field") ?? ""];
    if (text !== undefined) setText(slot, text);
  }
}

/**
 * Keeps one copy of the container's template for each item. A copy stays with its item's id. The
 * one that has the focus is never moved or removed, as either would take the focus away.
 * @template T
 * @param {string} selector @param {T[]} items @param {(item: T, at: number) => string} idOf
 * @param {(copy: HTMLElement, item: T, at: number) => void} draw
 */
export function repeat(selector, items, idOf, draw) {
  const template = find(`${selector} > template`, HTMLTemplateElement);
  const old = [...element(selector).children].filter((copy) => copy.hasAttribute("data-id"));
  const unused = new Map(old.map((copy) => [copy.getAttribute("data-id"), copy]));
  const focused = old.find((copy) => copy.contains(document.activeElement));
  /** @type {Element} */
  let previous = template;
  items.forEach((item, at) => {
    const id = idOf(item, at);
    const copy = unused.get(id) ?? document.importNode(template.content, true).children[0];
    unused.delete(id);
    copy.setAttribute("data-id", id);
    copy.classList.remove("stale");
    if (copy !== focused && copy !== previous.nextElementSibling) previous.after(copy);
    if (copy instanceof HTMLElement) draw(copy, item, at);
    previous = copy;
  });
  for (const copy of unused.values()) {
    if (copy === focused) copy.classList.add("stale");
    else copy.remove();
  }
}

/** Gives a select one option for each name. @param {string} selector @param {string[]} names */
export function offer(selector, names) {
  repeat(selector, names, String, (option, name) => {
    setText(option, name);
    option.setAttribute("value", name);
  });
}

/** @param {{key: string | null, fingerprint: string}} client */
export const clientName = ({ key, fingerprint }) => key ?? `#${fingerprint.slice(0, 12)}`;

/** A time of day, with its date unless that is today. @param {string | number} time */
export function moment(time) {
  const date = new Date(time);
  const dateStyle = date.toDateString() === new Date().toDateString() ? undefined : "medium";
  return date.toLocaleString("en-GB", { dateStyle, timeStyle: "medium" });
}

export const exact = new Intl.NumberFormat("en").format;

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
