// Every node and GPU of a cluster, and all clusters side by side.

import { OWN, get, query, session } from "./api.js";
import { chart } from "./chart.js";
import { badge, card, empty, figure, h, heading, link, live, meter, select, table } from "./dom.js";
import { bytes, counted, duration, number, percent, phrase } from "./text.js";

/** Beyond this many, a node is one square and not a row of GPUs. */
const MOST_DETAILED = 512;
const LOADS = [
  ["free", "Free"],
  ["idle", "Held, idle"],
  ["light", "Under 60% busy"],
  ["busy", "Busy"],
  ["held", "Held, no reading"],
  ["out", "Out of service"],
];

function load(gpu) {
  const isChanging = gpu.health === "repartitioning";
  if (isChanging && !gpu.is_held) return "held";
  if (gpu.health !== "ok" && !(gpu.is_held && (isChanging || gpu.health.endsWith("drained")))) return "out";
  if (!gpu.is_held) return "free";
  return gpu.busy_percent == null
    ? "held"
    : gpu.busy_percent < 5
      ? "idle"
      : gpu.busy_percent < 60
        ? "light"
        : "busy";
}

/** What keeps a node from taking jobs, if anything. */
export const trouble = (node) =>
  [node.state, ...node.flags].find((word) =>
    ["DOWN", "DRAIN", "FAIL", "NOT_RESPONDING", "INVALID_REG"].includes(word),
  );

function gpuCell(gpu) {
  const reading = [
    gpu.busy_percent != null && `${gpu.busy_percent}% busy`,
    gpu.memory_used_mb != null && bytes(gpu.memory_used_mb * 2 ** 20),
    gpu.watts != null && `${gpu.watts} W`,
  ];
  const jobs = gpu.jobs.map((job) => `job ${job.id} ${job.name} of ${job.user}`);
  const title = [
    `GPU ${gpu.index} ${gpu.kind ?? ""}`,
    gpu.health !== "ok" && `${gpu.health}: ${gpu.reason ?? ""}`,
    ...reading,
    ...jobs,
  ]
    .filter(Boolean)
    .join(", ");
  const cell = gpu.jobs.length ? link(`/jobs/${gpu.jobs[0].id}`, "") : h("span", { role: "img" });
  cell.append(load(gpu) === "out" ? "✕" : gpu.is_held ? (gpu.busy_percent ?? "") : "");
  cell.classList.add("gpu", load(gpu));
  cell.setAttribute("aria-label", (cell.title = title));
  return cell;
}

function nodeTile(node) {
  const state = trouble(node) ?? node.flags.find((flag) => flag.startsWith("POWER"));
  return h(
    "div.node",
    {},
    h(
      "div.row",
      {},
      h("strong", {}, node.name),
      state
        ? badge(state, trouble(node) ? "bad" : "plain")
        : h("small", {}, `${node.held_cpus}/${node.cpus} CPUs`),
    ),
    h("div.gpus", {}, node.gpus.map(gpuCell)),
    node.reason && h("small", {}, node.reason),
  );
}

function nodeSquare(node) {
  const loads = node.gpus.map(load);
  const worst = trouble(node)
    ? "out"
    : (["out", "idle", "light", "busy", "held"].find((own) => loads.includes(own)) ?? "free");
  return h(`span.gpu.small.${worst}`, {
    title: `${node.name}: ${phrase(trouble(node) ?? node.state)} ${node.reason ?? ""}`,
  });
}

function map({ nodes, is_private }) {
  if (!nodes.length)
    return empty(
      is_private ? "The nodes are private" : "There are no nodes",
      is_private ? "This site's PrivateData hides them." : "Add them to slurm.conf.",
    );
  const isDetailed = nodes.length <= MOST_DETAILED;
  const group = ([name, own]) =>
    h(
      "div.switch",
      {},
      name && h("h3", {}, name, h("small", {}, counted(own.length, "node"))),
      isDetailed ? h("div.nodes", {}, own.map(nodeTile)) : h("div.squares", {}, own.map(nodeSquare)),
    );
  return [
    [...Map.groupBy(nodes, (node) => node.switch)].map(group),
    h(
      "div.legend",
      {},
      LOADS.map(([kind, text]) => h("span", {}, h(`i.gpu.small.${kind}`), text)),
    ),
  ];
}

function figures([{ nodes }, trend]) {
  const now = trend.at(-1);
  const [troubled, out] = [
    nodes.filter(trouble).length,
    nodes.flatMap((node) => node.gpus).filter((gpu) => !["ok", "repartitioning"].includes(gpu.health)).length,
  ];
  return h(
    "div.figures",
    {},
    figure("GPUs held", number(now.held_gpus), `of ${number(now.gpus)}`),
    figure(
      "Held GPUs' load",
      percent(now.held_gpus ? Math.min(100, (100 * now.busy_gpus) / now.held_gpus) : null),
      "mean, just now",
    ),
    figure("Running", link("/jobs", number(now.running_jobs), { state: "RUNNING" }), "jobs"),
    figure("Waiting", link("/jobs", number(now.pending_jobs), { state: "PENDING" }), "jobs"),
    figure("Out of service", counted(out, "GPU"), `${number(troubled)} of ${counted(nodes.length, "node")}`),
  );
}

function charts(trend) {
  const line = (name, key, tone, isFilled) => ({
    name,
    tone,
    isFilled,
    points: trend.map((point) => [point.time, point[key]]),
  });
  return h(
    "div.columns",
    {},
    chart(
      "GPUs",
      [line("Held", "held_gpus", 0, true), line("Working", "busy_gpus", 1)],
      (value) => number(value, 1),
      { top: trend.at(-1).gpus },
    ),
    chart("Queue", [line("Running", "running_jobs", 0, true), line("Waiting", "pending_jobs", 2)], number),
  );
}

const partitions = (view) =>
  table(
    [
      [
        "Partition",
        (own) => [
          link("/jobs", own.name, { partition: own.name }),
          own.is_default && h("small", {}, " default"),
        ],
      ],
      ["State", (own) => badge(own.state, own.state === "UP" ? "good" : "bad")],
      ["GPUs held", (own) => meter(own.held_gpus, own.gpus)],
      ["CPUs held", (own) => meter(own.held_cpus, own.cpus), ".wide"],
      ["Nodes", (own) => number(own.nodes), ".number.wide"],
      ["Time limit", (own) => duration(own.max_seconds), ".number.wide"],
    ],
    view.partitions,
    empty("No partition is open to you"),
  );

export function clusterPage() {
  const spans = select(
    "minutes",
    [
      ["60", "Last hour"],
      ["360", "Last 6 hours"],
      ["1440", "Last day"],
    ],
    null,
    { "aria-label": "Period of the charts", onchange: () => view.refresh() },
  );
  const view = live(
    () => Promise.all([get(`${OWN}/cluster`), get(`${OWN}/trend`, { minutes: spans.value })]),
    (data) => [
      figures(data),
      card("Nodes and GPUs", map(data[0])),
      card("Over time", charts(data[1])),
      card("Partitions", partitions(data[0])),
    ],
    3,
  );
  return [heading(query().get("cluster") ?? session.cluster, spans), view];
}

export function clustersPage() {
  const one = (cluster) =>
    card(
      link("/", cluster, { cluster }),
      live(
        () => Promise.all([get(`${OWN}/cluster`, { cluster }), get(`${OWN}/trend`, { cluster })]),
        (data) => {
          const row = figures(data);
          row
            .querySelectorAll("a")
            .forEach(
              (own) =>
                (own.search = String(
                  new URLSearchParams({ ...Object.fromEntries(new URLSearchParams(own.search)), cluster }),
                )),
            );
          return [row, charts(data[1])];
        },
        10,
      ),
    );
  return [heading("All clusters"), session.clusters.map(one)];
}
