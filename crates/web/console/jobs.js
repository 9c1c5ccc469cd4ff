// The list of jobs. The server searches and counts, so it is as quick with a long queue as with a short one.

import { OWN, address, get, query, session } from "./api.js";
import { badge, button, card, empty, h, heading, input, link, live, select, table } from "./dom.js";
import { duration, number, phrase, time } from "./text.js";

const PAGE = 50;

export function jobsPage() {
  const asked = Object.fromEntries(query());
  const set = (changes) => {
    Object.assign(asked, { skip: "" }, changes);
    history.replaceState(null, "", address("/jobs", asked));
    list.refresh();
  };
  const states = ({ by_state }) => {
    const chip = (state, text, count) =>
      h(
        "button.chip",
        {
          type: "button",
          "aria-pressed": String((asked.state ?? "") === state),
          onclick: () => set({ state }),
        },
        text,
        h("b", {}, number(count)),
      );
    const counts = Object.entries({ ...(asked.state && { [asked.state]: 0 }), ...by_state });
    return h(
      "div.row",
      {},
      chip(
        "",
        "All",
        counts.reduce((sum, [, count]) => sum + count, 0),
      ),
      counts.map(([state, count]) => chip(state, phrase(state), count)),
      asked.partition && button(`In ${asked.partition} ✕`, () => set({ partition: "" }), ".chip"),
    );
  };
  const nothing = () =>
    asked.text || asked.state || asked.partition || asked.mine
      ? empty(
          "No job matches",
          asked.days
            ? "Try fewer words, or a longer period."
            : "Jobs that ended a while ago are in the history.",
        )
      : empty(
          asked.days ? "No job ran in this period" : "The queue is empty",
          session.role !== "viewer" && link("/submit", "Submit a job"),
        );
  const rows = ({ jobs }) =>
    table(
      [
        ["Job", (job) => link(`/jobs/${job.id}`, job.label)],
        ["Name", (job) => h("span.clip", { title: job.name }, job.name)],
        ["User", (job) => job.user, ".wide"],
        ["State", (job) => badge(job.state)],
        ["GPUs", (job) => number(job.gpus), ".number"],
        ["Time", (job) => (job.state === "PENDING" ? "–" : duration(job.run_seconds)), ".number.wide"],
        ["Partition", (job) => job.partition, ".wide"],
        [
          "Nodes, or why it waits",
          (job) => h(job.nodes ? "span.clip" : "span.clip.muted", {}, job.nodes || job.reason),
          ".wide",
        ],
        ["Submitted", (job) => time(job.submitted), ".number.wide"],
      ],
      jobs,
      nothing(),
    );
  const pager = ({ total, jobs }) => {
    const skip = Number(asked.skip) || 0;
    return (
      (total > PAGE || skip > 0) &&
      h(
        "div.row.pager",
        {},
        h("small", {}, `${number(skip + 1)} to ${number(skip + jobs.length)} of ${number(total)}`),
        skip > 0 && button("Newer", () => set({ skip: Math.max(0, skip - PAGE) })),
        skip + PAGE < total && button("Older", () => set({ skip: skip + PAGE })),
      )
    );
  };
  const load = async () => {
    const { text, state, partition, mine, days, skip } = asked;
    return {
      ...(await get(`${OWN}/jobs`, { text, state, partition, mine, days, skip, count: PAGE })),
      asked,
    };
  };
  const list = live(load, (found) => [states(found), card(null, [rows(found), pager(found)])], 3);
  let typing = 0;
  const oninput = (event) => {
    clearTimeout(typing);
    typing = setTimeout(() => set({ text: event.target.value }), 150);
  };
  const choice = (name, label, choices) =>
    select(name, choices, asked[name], {
      "aria-label": label,
      onchange: (event) => set({ [name]: event.target.value }),
    });
  return [
    heading(
      "Jobs",
      session.role !== "viewer" && h("a.button.primary", { href: address("/submit") }, "Submit a job"),
    ),
    h(
      "div.row.filters",
      { role: "search" },
      input("text", {
        type: "search",
        placeholder: "Search by id, name, user, account or partition",
        "aria-label": "Search",
        value: asked.text,
        oninput,
      }),
      choice("mine", "Whose", [
        ["", "Everyone's"],
        ["true", "Mine"],
      ]),
      choice("days", "When", [
        ["", "In the queue"],
        ["1", "History: a day"],
        ["7", "History: a week"],
        ["31", "History: a month"],
      ]),
    ),
    list,
  ];
}
