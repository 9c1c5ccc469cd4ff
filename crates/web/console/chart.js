// Lines over time. The drawing stretches to its box, and the labels are text around it.

import { fill, h } from "./dom.js";
import { time } from "./text.js";

/** @typedef {{name: string, points: (number | null)[][], tone: number, isFilled?: boolean}} Line each point is Unix seconds and a value */

const SIZE = 1000;

/** The next round number. @param {number} value */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return Math.max(0.2, [2, 4, 6, 8, 10].find((step) => step * unit >= value) * unit);
}

/** @param {string} title @param {Line[]} lines @param {(value: number) => string} show @param {{top?: number, when?: (seconds: number) => string}} [scales] */
export function chart(title, lines, show, { top, when = time } = {}) {
  const known = lines.flatMap((line) => line.points).filter(([, value]) => value != null);
  const [from, until, most] = known.reduce(
    ([first, last, high], [at, value]) => [Math.min(first, at), Math.max(last, at), Math.max(high, value)],
    [Infinity, 0, 0],
  );
  if (until <= from)
    return h(
      "figure.chart",
      {},
      h("figcaption", {}, title),
      h("p.loading", {}, "There is nothing to draw yet."),
    );
  const height = top || ceiling(most);
  const x = (at) => (SIZE * (at - from)) / (until - from);
  const trace = ({ points }) =>
    points
      .map(([at, value], index) =>
        value == null
          ? ""
          : `${points[index - 1]?.[1] == null ? "M" : "L"}${x(at)} ${SIZE - (SIZE * value) / height}`,
      )
      .join("");
  const paths = lines.map((line) => [
    line.isFilled && h(`path.area.tone${line.tone % 8}`, { d: `${trace(line)}V${SIZE}H0Z` }),
    h(`path.tone${line.tone % 8}`, { d: trace(line) }),
  ]);
  const [legend, cursor] = [h("div.legend"), h("line.cursor", { y2: SIZE })];
  const read = (at, isPointed) => {
    const nearest = ({ points }) =>
      points.reduce(
        (best, point) => (Math.abs(point[0] - at) < Math.abs(best[0] - at) ? point : best),
        [0, null],
      )[1];
    fill(
      legend,
      lines
        .slice(0, 8)
        .map((line) =>
          h(
            "span",
            {},
            h(`i.tone${line.tone % 8}`),
            `${line.name} `,
            h("b", {}, nearest(line) == null ? "–" : show(nearest(line))),
          ),
        ),
      lines.length > 8 && `and ${lines.length - 8} more`,
      isPointed && when(at),
    );
    ["x1", "x2"].forEach((end) => cursor.setAttribute(end, isPointed ? x(at) : -SIZE));
  };
  const onpointermove = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    read(from + ((until - from) * (event.clientX - box.left)) / box.width, true);
  };
  read(until, false);
  const grid = [0, SIZE / 2, SIZE].map((y) => h("line", { x2: SIZE, y1: y, y2: y }));
  const drawing = h(
    "svg",
    {
      viewBox: `0 0 ${SIZE} ${SIZE}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": title,
      onpointermove,
      onpointerleave: () => read(until, false),
    },
    grid,
    paths,
    cursor,
  );
  const scale = h(
    "div.scale",
    {},
    [height, height / 2, 0].map((value) => h("span", {}, show(value))),
  );
  return h(
    "figure.chart",
    {},
    h("figcaption", {}, title),
    h(
      "div.plot",
      {},
      scale,
      drawing,
      h("div.times", {}, h("span", {}, when(from)), h("span", {}, when(until))),
    ),
    legend,
  );
}
