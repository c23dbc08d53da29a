// The two time charts.

import { element, number, percent, share } from "./view.js";

/** @typedef {{label: string, tone: string, value: (point: Point) => number, area?: boolean}} Curve */

const HEIGHT = 230;

/** A canvas cannot read a style sheet's colours, so they are resolved at each drawing. */
function colour(/** @type {string} */ tone, opacity = 1) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${tone})`;
  const solid = getComputedStyle(probe).color;
  probe.remove();
  return solid.replace(")", `, ${opacity})`);
}

/** @param {number} time @param {"short" | "medium"} timeStyle */
const clock = (time, timeStyle) => new Date(time * 1000).toLocaleTimeString("en-GB", { timeStyle });

/**
 * @param {string} selector @param {Curve[]} curves
 * @param {(value: number) => string} format @param {number} leastTop
 */
function chart(selector, curves, format, leastTop) {
  const box = element(selector);
  const axis = {
    stroke: () => colour("muted"),
    font: "11px system-ui, sans-serif",
    ticks: { show: false },
    grid: { stroke: () => colour("rule"), width: 1 },
  };
  const plot = new uPlot(
    {
      width: box.clientWidth,
      height: HEIGHT,
      padding: [8, 28, 0, 0],
      cursor: { y: false, drag: { x: false }, sync: { key: "time" } },
      legend: { markers: { width: 0, fill: (_, at) => `var(--${curves[at - 1].tone})` } },
      scales: { y: { range: (_plot, _least, most) => [0, Math.max(most * 1.1, leastTop)] } },
      axes: [
        {
          ...axis,
          grid: { show: false },
          size: 26,
          space: 70,
          incrs: [10, 20, 30, 60, 120, 300, 600, 1200, 1800],
          values: (_plot, times, _axis, _space, step) =>
            times.map((time) => clock(time, step < 60 ? "medium" : "short")),
        },
        { ...axis, size: 44, space: 40, values: (_, values) => values.map(format) },
      ],
      series: [
        { label: "At", value: (_, time) => (time === null ? "latest" : clock(time, "medium")) },
        ...curves.map(
          ({ label, tone, area }) =>
            /** @type {import("uplot").Series} */ ({
              label,
              width: 1.75,
              points: { show: false },
              stroke: () => colour(tone),
              fill: () => colour(tone, area ? 0.12 : 0),
              value: (plot, value, at) => format(value ?? plot.data[at]?.at(-1) ?? 0),
            }),
        ),
      ],
    },
    [[], ...curves.map(() => [])],
    box,
  );
  new ResizeObserver(() => plot.setSize({ width: box.clientWidth, height: HEIGHT })).observe(box);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());

  return (/** @type {Point[]} */ points) => {
    // A curve that never leaves zero would only hide the others there.
    const columns = curves.map(({ value }) => points.map(value));
    const visible = columns.map((column) =>
      column.some(Boolean) ? column : column.map(() => null),
    );
    plot.setData([points.map((point) => point.time), ...visible]);
  };
}

/** @param {keyof Counts} count @returns {Curve["value"]} */
const perSecond = (count) => (point) => point[count] / point.seconds;

const traffic = chart(
  "#traffic",
  [
    { label: "Admitted", tone: "admitted", value: perSecond("admitted"), area: true },
    { label: "Refused", tone: "refused", value: perSecond("refused"), area: true },
    { label: "Delayed", tone: "delayed", value: perSecond("delayed") },
    { label: "Would refuse", tone: "shadow", value: perSecond("shadow_refused") },
  ],
  number,
  1,
);

const rate = chart(
  "#rate",
  [
    { label: "Ours", tone: "refused", value: (point) => share(point, "refused"), area: true },
    { label: "Upstream's", tone: "upstream", value: (point) => share(point, "upstream_429") },
  ],
  percent,
  0.05,
);

/** Drawing is slow, and most updates leave the points as they are. @type {Point[]} */
let drawn = [];

/** @param {Point[]} points */
export function drawCharts(points) {
  if (points === drawn) return;
  drawn = points;
  traffic(points);
  rate(points);
}
