// What a job's GPUs did, and what held them back.

import { OWN, get } from "./api.js";
import { chart } from "./chart.js";
import { card, empty, figure, h, live } from "./dom.js";
import { bytes, number, percent, phrase } from "./text.js";

/** A wider job has its mean, least and most drawn in place of each GPU. */
const MOST_LINES = 16;

const pointsOf = (node, series) =>
  series.points.map((value, at) => [(node.start_ms + at * node.step_ms) / 1000, value]);

function summary(lines) {
  const longest = lines.reduce((best, line) => (line.points.length > best.length ? line.points : best), []);
  const across = (pick) =>
    longest.map(([time], at) => {
      const values = lines.map((line) => line.points[at]?.[1]).filter((value) => value != null);
      return [time, values.length ? pick(values) : null];
    });
  return [
    {
      name: "Mean",
      tone: 0,
      points: across((values) => values.reduce((sum, value) => sum + value) / values.length),
    },
    { name: "Most", tone: 1, points: across((values) => Math.max(...values)) },
    { name: "Least", tone: 2, points: across((values) => Math.min(...values)) },
  ];
}

function draw({ nodes, diagnosis, resources }) {
  if (!nodes.length)
    return empty("Nothing is measured", "A job has figures once it has run for some seconds.");
  const gpus = nodes.flatMap((node) =>
    node.gpus.map((gpu) => [
      nodes.length > 1 ? `${node.node}:${gpu.gpu}` : `GPU ${gpu.gpu}`,
      node,
      gpu.series,
    ]),
  );
  const hosts = nodes.map((node) => [node.node, node, node.series]);
  const one = (title, sources, key, show, top) => {
    const lines = sources
      .filter(([, , series]) => series[key])
      .map(([name, node, series], tone) => ({ name, tone, points: pointsOf(node, series[key]) }));
    return (
      lines.length > 0 && chart(title, lines.length > MOST_LINES ? summary(lines) : lines, show, { top })
    );
  };
  const finding = (own) =>
    h(
      "div.finding",
      {},
      h("strong", {}, phrase(own.pattern)),
      h("p", {}, own.evidence),
      h("p.muted", {}, own.remedy),
    );
  const memory = nodes
    .flatMap((node) => node.gpus)
    .reduce((most, gpu) => Math.max(most, gpu.memory_mb * 2 ** 20), 0);
  return [
    diagnosis?.length
      ? diagnosis.map(finding)
      : gpus.length > 0 &&
        h(
          "p.muted",
          {},
          diagnosis
            ? "Nothing was found that holds the GPUs back."
            : "There is too little yet for a diagnosis.",
        ),
    h(
      "div.figures",
      {},
      resources.map((own) =>
        figure(own.resource, percent(own.percent), `${own.used ?? "–"}, of ${own.requested}`),
      ),
    ),
    h(
      "div.columns",
      {},
      one("GPU load", gpus, "gpu_busy_percent", percent, 100),
      one("GPU memory", gpus, "gpu_memory_bytes", bytes, memory),
      one("Power", gpus, "power_watts", (watts) => `${number(watts)} W`),
      one("CPUs busy", hosts, "cpus_busy", (cpus) => number(cpus, 1)),
    ),
  ];
}

/** @param {string} job */
export const profile = (job) =>
  card(
    "Profile",
    live(() => get(`${OWN}/job/${job}/profile`), draw, 10),
  );
