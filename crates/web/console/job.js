// One job: its course, why it waits, its output and its GPUs.

import { OWN, get, post } from "./api.js";
import {
  ask,
  badge,
  button,
  card,
  empty,
  facts,
  fill,
  h,
  heading,
  link,
  live,
  problem,
  select,
  table,
  toast,
} from "./dom.js";
import { profile } from "./profile.js";
import { bytes, duration, phrase, time } from "./text.js";

const MOST_CHARACTERS = 1_000_000;
const LIVE_STATES = ["PENDING", "RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING"];

/** A job without a time limit is planned as a year long, which is no forecast. */
const isForeseeable = (start) => Boolean(start) && start < Date.now() / 1000 + 300 * 86400;

function actions(job, refresh) {
  const send = (action) =>
    post(`${OWN}/jobs/action`, {
      job_id: job.label.includes("[") ? job.label.replace(/%\d+/, "") : job.label,
      action,
    }).then(({ message }) => (refresh(), message));
  const atOnce = (action) =>
    button(phrase(action), () => send(action).then(toast, (error) => toast(error.message, ".bad")));
  const confirmed = (action, warning) =>
    button(
      phrase(action),
      () =>
        ask(
          `${phrase(action)} job ${job.label}?`,
          h("p", {}, warning),
          `${phrase(action)} the job`,
          () => send(action),
          ".danger",
        ),
      action === "cancel" ? ".danger" : "",
    );
  return (
    job.may_control &&
    job.is_in_queue && [
      job.state === "PENDING"
        ? atOnce(/held/i.test(job.reason) ? "release" : "hold")
        : job.output_file && confirmed("requeue", "It starts again from the beginning."),
      LIVE_STATES.includes(job.state) && confirmed("cancel", "This cannot be undone."),
    ]
  );
}

function timeline(job) {
  const events = job.runs.flatMap((run, at) => {
    const isResized = job.runs[at - 1]?.state === "RESIZING";
    return [
      !isResized && [run.submitted, at ? "Back in the queue" : "Submitted"],
      !isResized && run.eligible > run.submitted && [run.eligible, "Free to start"],
      run.start && [
        run.start,
        `${isResized ? "Resized to" : "Started on"} ${run.nodes}`,
        !isResized && `after ${duration(Math.max(0, run.start - run.submitted))} in the queue`,
      ],
      run.end &&
        run.state !== "RESIZING" && [
          run.end,
          phrase(run.state),
          run.note ?? (run.start && `after ${duration(run.end - run.start)}`),
        ],
    ];
  });
  const ahead =
    job.state === "PENDING"
      ? isForeseeable(job.start) && [job.start, "Expected to start"]
      : job.state === "RUNNING" &&
        job.limit_seconds && [job.start + job.limit_seconds, "Reaches its time limit"];
  const item = ([at, text, note], kind = "") =>
    h(`li${kind}`, {}, h("time", {}, time(at)), h("span", {}, text, note && h("small", {}, ` ${note}`)));
  return h(
    "ol.timeline",
    {},
    events.filter(Boolean).map((event) => item(event)),
    ahead && item(/** @type {any} */ (ahead), ".ahead"),
  );
}

const details = (job) =>
  facts([
    ["User", job.user],
    ["Account", job.account],
    ["Partition", job.partition],
    ["QOS", job.qos],
    ["Resources", job.resources.replaceAll(",", ", ")],
    ["Nodes", job.nodes],
    [
      "Time",
      `${duration(job.run_seconds)}${job.limit_seconds == null ? ", with no limit" : ` of ${duration(job.limit_seconds)}`}`,
    ],
    ["Exit code", !LIVE_STATES.includes(job.state) && job.exit],
    ["Note", job.note],
    ["Image", job.image],
    ["Datasets", job.datasets.join(", ")],
    ["Folder", job.work_dir],
  ]);

const steps = (job) =>
  job.steps.length > 1 &&
  card(
    "Steps",
    table(
      [
        ["Step", (step) => step.id],
        ["Name", (step) => h("span.clip", {}, step.name)],
        ["State", (step) => badge(step.state)],
        ["Nodes", (step) => step.nodes, ".wide"],
        ["Started", (step) => time(step.start), ".number.wide"],
        ["Took", (step) => step.end && duration(step.end - step.start), ".number"],
        ["Exit", (step) => step.end && step.exit, ".number.wide"],
      ],
      job.steps,
    ),
  );

const why = (id) =>
  card(
    "Why it waits",
    live(
      () => get(`${OWN}/job/${id}/why`),
      ({ causes, remedies, expected_start }) => [
        causes.map((cause) =>
          h(
            "p",
            {},
            cause.reason && h("strong", {}, `${cause.reason}: `),
            cause.text,
            cause.nodes.map((group) =>
              h("small.line", {}, `${group.count} ${group.condition} (${group.names})`),
            ),
          ),
        ),
        isForeseeable(expected_start) && h("p", {}, `It should start by ${time(expected_start)}.`),
        remedies.length > 0 && [
          h("h3", {}, "It would start now"),
          remedies.map((remedy) =>
            h("p", {}, remedy.change, remedy.command && h("code.line", {}, remedy.command)),
          ),
        ],
      ],
      10,
    ),
  );

/** As a terminal would leave it: without colours, and with a progress bar's last state. @param {string} text */
const plain = (text) =>
  text
    // eslint-disable-next-line no-control-regex
    .replace(/\x1b\[[\d;?]*[a-zA-Z]/g, "")
    .split("\n")
    .map((line) => line.replace(/\r+$/, "").split("\r").at(-1))
    .join("\n");

function output(id, job) {
  if (!job.may_read_output) return card("Output", empty("Only the job's owner can read its output"));
  if (job.output_file === "/dev/null" && job.error_file === job.output_file)
    return card("Output", empty("This job's output is not kept", "It goes to /dev/null."));
  const [screen, status] = [
    h("pre.output", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Output", hidden: true }),
    h("div"),
  ];
  const stream = select(
    "error",
    [
      ["false", "Output"],
      ["true", "Errors"],
    ],
    null,
    { "aria-label": "Which file" },
  );
  let [text, next, chosen, isWhole] = ["", null, stream.value, true];
  const read = async () => {
    if (chosen !== (chosen = stream.value)) next = null;
    const part = await get(`${OWN}/job/${id}/output`, { error: chosen, offset: next });
    const isAtEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 40;
    if (part.offset !== next) [text, isWhole] = ["", part.offset === 0];
    if (part.text || part.offset !== next) {
      isWhole &&= text.length + part.text.length <= MOST_CHARACTERS;
      screen.textContent = plain((text = (text + part.text).slice(-MOST_CHARACTERS)));
      screen.hidden = !text;
      if (isAtEnd) screen.scrollTop = screen.scrollHeight;
    }
    // A job that writes faster than this reads is joined again at its end.
    next = part.size - part.next > MOST_CHARACTERS ? null : part.next;
    const file = chosen === "true" ? job.error_file : job.output_file;
    fill(
      status,
      text
        ? h("small", {}, `${file} · ${bytes(part.size)}${isWhole ? "" : ", of which this is the end"}`)
        : empty(
            part.exists ? "Nothing is written yet" : "There is no file",
            part.exists ? file : `The job has not made ${file}, or the console's host cannot see it.`,
          ),
    );
  };
  const follow = async () => {
    if (!document.hidden) await read().catch((error) => fill(status, problem(error.message)));
    setTimeout(() => screen.isConnected && follow(), LIVE_STATES.includes(job.state) ? 1000 : 3000);
  };
  follow();
  return card("Output", [screen, status], job.error_file !== job.output_file && stream);
}

/** @param {string} id */
export function jobPage(id) {
  const lower = h("div.stack");
  let [phase, waiting] = [null, null];
  const upper = live(
    () => get(`${OWN}/job/${id}`),
    (job) => {
      // These keep their own pace, and begin again only when the job does.
      if (
        phase !==
        (phase = `${job.state === "PENDING" && job.reason} ${job.state !== "PENDING" && job.start && job.runs.at(-1)?.submitted}`)
      ) {
        waiting = job.state === "PENDING" && why(id);
        fill(lower, !waiting && [job.output_file && output(id, job), job.nodes && profile(job.label)]);
      }
      return [
        heading(
          [h("span.muted", {}, link("/jobs", "Jobs"), ` / ${job.label} `), job.name, " ", badge(job.state)],
          actions(job, () => upper.refresh()),
        ),
        waiting,
        h("div.columns", {}, card("Timeline", timeline(job)), card("Details", details(job))),
        steps(job),
      ];
    },
    2,
  );
  return [upper, lower];
}
