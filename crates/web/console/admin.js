// Nodes, accounts, QOS, reservations and the audit log. The daemons decide what each user may change.

import { OWN, SLURM, SLURMDB, address, get, mayOperate, post, session } from "./api.js";
import { trouble } from "./cluster.js";
import { ask, badge, button, card, empty, field, h, heading, input, live, select, table } from "./dom.js";
import { duration, ifSet, number, time } from "./text.js";

const MOST_ROWS = 200;
const isAdmin = () => session.role === "admin";
const TABS = {
  nodes: ["Nodes", nodes],
  accounts: ["Accounts", accounts],
  qos: ["QOS", qos],
  reservations: ["Reservations", reservations],
  audit: ["Audit log", audit],
};

/** A list with a box that narrows it. `draw` gets the rows, and a function that sends a change and reloads. */
function listing(load, draw, actions, seconds = 0) {
  const search = input("text", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter",
    oninput: () => list.refresh(),
  });
  const send = (path, body) =>
    post(`${OWN}/${path}`, body).then(
      ({ message }) => (list.refresh(), message && !message.includes("\n") ? message : "Done"),
    );
  const narrowed = async () =>
    (await load()).filter((row) =>
      JSON.stringify(Object.values(row)).toLowerCase().includes(search.value.toLowerCase()),
    );
  const list = live(
    narrowed,
    (rows) => [
      draw(rows.slice(0, MOST_ROWS), send),
      rows.length > MOST_ROWS &&
        h("small", {}, `The first ${MOST_ROWS} of ${number(rows.length)}. Filter to see the others.`),
    ],
    seconds,
  );
  return [h("div.row.filters", {}, search, actions(send)), card(null, list)];
}

/** Each is a key of the command, its label and an example. Those that are left empty stay as they are. */
const settingFields = (keys) =>
  h(
    "div.fields",
    {},
    keys.map(([key, label, placeholder]) =>
      field(label, input(key, { placeholder: placeholder && `such as ${placeholder}` })),
    ),
  );
/** A date is meant in the browser's time zone, in which the page shows times. */
const inOwnZone = (text) =>
  (/^\d{4}-\d\d-\d\d(T[\d:]+)?$/.test(text) && Date.parse(text.includes("T") ? text : `${text}T00:00`)) || 0;
const given = (values) =>
  Object.fromEntries(
    Object.entries(values)
      .filter(([, value]) => value)
      .map(([key, value]) => [
        key,
        key === "StartTime" && inOwnZone(value) ? `uts${inOwnZone(value) / 1000}` : value,
      ]),
  );
const minutes = (marked) => ifSet(marked) != null && duration(60 * ifSet(marked));
const tres = (list) =>
  list?.map((own) => `${[own.type, own.name].filter(Boolean).join("/")}=${own.count}`).join(", ");
const required = (label, name, placeholder) => field(label, input(name, { required: true, placeholder }));

/** The buttons that change and remove one record. */
function editing(send, path, record, title, keys) {
  const change = () =>
    ask(
      `Change ${title}`,
      [
        h("p.muted", {}, "What is left empty stays as it is. -1 lifts a limit, and gres/gpu=-1 one on GPUs."),
        settingFields(keys),
      ],
      "Save",
      (values) => send(path, { ...record, verb: "modify", settings: given(values) }),
    );
  const drop = () =>
    ask(
      `Remove ${title}?`,
      h(
        "p",
        {},
        record.entity === "account" && "Its users lose their place in it. ",
        "This cannot be undone.",
      ),
      "Remove",
      () => send(path, { ...record, verb: "remove" }),
      ".danger",
    );
  return h("div.row.end", {}, button("Change", change), button("Remove", drop));
}

function nodes() {
  const drain = (send, target) =>
    ask(
      target ? `Drain ${target}` : "Drain",
      [
        !target && required("Nodes or GPUs", "target", "dgx[01-04] or dgx01:3"),
        required("Reason", "reason"),
        h("p.muted", {}, "Running jobs go on. No new one starts there."),
      ],
      "Drain",
      (values) => send("nodes/state", { target, ...values }),
    );
  const resume = (send, target) =>
    ask(`Put ${target} back in service?`, null, "Resume", () => send("nodes/state", { target }));
  const out = (node) => node.gpus.filter((gpu) => ["failed", "drained"].includes(gpu.health));
  return listing(
    async () =>
      (await get(`${OWN}/cluster`)).nodes.sort(
        (one, other) =>
          Number(!(trouble(one) || out(one).length)) - Number(!(trouble(other) || out(other).length)),
      ),
    (rows, send) =>
      table(
        [
          ["Node", (node) => node.name],
          [
            "State",
            (node) =>
              badge(
                trouble(node) ?? node.state,
                trouble(node) ? "bad" : node.state === "IDLE" ? "plain" : "good",
              ),
          ],
          [
            "Reason",
            (node) => [
              node.reason,
              out(node).map((gpu) =>
                h(
                  "span.line",
                  {},
                  `GPU ${gpu.index} ${gpu.health}: ${gpu.reason} `,
                  isAdmin() && button("Resume GPU", () => resume(send, `${node.name}:${gpu.index}`)),
                ),
              ),
            ],
            ".wrap",
          ],
          [
            "GPUs held",
            (node) => `${node.gpus.filter((gpu) => gpu.is_held).length} / ${node.gpus.length}`,
            ".number.wide",
          ],
          [
            "",
            (node) =>
              isAdmin() &&
              (trouble(node)
                ? button("Resume", () => resume(send, node.name))
                : button("Drain", () => drain(send, node.name))),
            ".number",
          ],
        ],
        rows,
        empty("No node matches"),
      ),
    (send) => isAdmin() && button("Drain several…", () => drain(send)),
    5,
  );
}

function accounts() {
  const limits = [
    ["Fairshare", "Shares", "1"],
    ["GrpTRES", "Most in use at once", "gres/gpu=16"],
    ["MaxJobs", "Most running jobs"],
    ["MaxWall", "Longest job", "2-00:00:00"],
    ["QOS", "QOS", "normal,high"],
  ];
  const add = (send, entity, first) => () =>
    ask(
      `Add ${entity === "user" ? "a user" : "an account"}`,
      [required("Name", "name"), first, settingFields(limits)],
      "Add",
      ({ name, account, ...values }) =>
        send("registry", { verb: "add", entity, name, account, settings: given(values) }),
    );
  const offboard = (send) => () =>
    ask(
      "Offboard a user",
      [
        required("User", "user"),
        field(
          "What to do",
          select("reinstate", [
            ["", "Cancel their jobs, refuse new ones, and revoke their tokens"],
            ["yes", "Let them back in"],
          ]),
        ),
      ],
      "Do it",
      ({ user, reinstate }) => send("users/offboard", { user, reinstate: Boolean(reinstate) }),
      ".danger",
    );
  const record = (own) =>
    own.user
      ? { entity: "user", name: own.user, account: own.account }
      : { entity: "account", name: own.account };
  return listing(
    async () => (await get(`${SLURMDB}/associations`)).associations,
    (rows, send) =>
      table(
        [
          [
            "Account or user",
            (own) =>
              h(
                own.user ? "span" : "strong",
                { style: { paddingLeft: `${Math.max(0, own.lineage.split("/").length - 2)}rem` } },
                own.user || own.account,
                own.partition && ` on ${own.partition}`,
              ),
          ],
          ["Cluster", (own) => own.cluster, ".wide"],
          ["Shares", (own) => own.shares_raw, ".number.wide"],
          ["Most in use", (own) => tres(own.max.tres.total), ".wide"],
          ["Most jobs", (own) => ifSet(own.max.jobs.active), ".number.wide"],
          ["Longest job", (own) => minutes(own.max.jobs.per.wall_clock), ".number.wide"],
          ["QOS", (own) => own.qos.join(", "), ".wide"],
          [
            "",
            (own) =>
              (own.user || own.parent_account) &&
              editing(
                send,
                "registry",
                record(own),
                own.user ? `${own.user} in ${own.account}` : own.account,
                limits,
              ),
          ],
        ],
        rows,
        empty("No account matches"),
      ),
    (send) => [
      button(
        "Add an account",
        add(send, "account", field("Beneath", input("Parent", { placeholder: "root" }))),
      ),
      button("Add a user", add(send, "user", required("Account", "account"))),
      isAdmin() && button("Offboard…", offboard(send)),
    ],
  );
}

function qos() {
  const keys = [
    ["Priority", "Priority", "100"],
    ["MaxWall", "Longest job", "1-00:00:00"],
    ["MaxTRESPerUser", "Most for one user", "gres/gpu=8"],
    ["GrpTRES", "Most for all", "gres/gpu=64"],
    ["UsageFactor", "Usage factor", "1"],
    ["Preempt", "Preempts", "low"],
  ];
  return listing(
    async () => (await get(`${SLURMDB}/qos`)).qos,
    (rows, send) =>
      table(
        [
          ["QOS", (own) => own.name],
          ["Priority", (own) => ifSet(own.priority), ".number"],
          ["Longest job", (own) => minutes(own.limits.max.wall_clock.per.job), ".number.wide"],
          ["Most for one user", (own) => tres(own.limits.max.tres.per.user), ".wide"],
          ["Most for all", (own) => tres(own.limits.max.tres.total), ".wide"],
          ["Usage factor", (own) => ifSet(own.usage_factor), ".number.wide"],
          ["Preempts", (own) => own.preempt.list.join(", "), ".wide"],
          [
            "",
            (own) =>
              isAdmin() &&
              editing(send, "registry", { entity: "qos", name: own.name }, `QOS ${own.name}`, keys),
          ],
        ],
        rows,
        empty("No QOS matches"),
      ),
    (send) =>
      isAdmin() &&
      button("Add a QOS", () =>
        ask("Add a QOS", [required("Name", "name"), settingFields(keys)], "Add", ({ name, ...values }) =>
          send("registry", { verb: "add", entity: "qos", name, settings: given(values) }),
        ),
      ),
  );
}

function reservations() {
  const keys = [
    ["StartTime", "Start, in your time zone", "now or 2030-01-31T08:00"],
    ["Duration", "Length", "4:00:00"],
    ["Nodes", "Nodes", "dgx[01-04] or ALL"],
    ["NodeCnt", "Or how many"],
    ["Users", "For users"],
    ["Accounts", "For accounts"],
    ["Flags", "Flags", "MAINT,IGNORE_JOBS"],
  ];
  return listing(
    async () => (await get(`${SLURM}/reservations`)).reservations,
    (rows, send) =>
      table(
        [
          ["Name", (own) => own.name],
          ["From", (own) => time(ifSet(own.start_time))],
          ["Until", (own) => time(ifSet(own.end_time)), ".wide"],
          ["Nodes", (own) => own.node_list],
          ["For", (own) => [own.users, own.accounts, own.groups].filter(Boolean).join(", "), ".wide"],
          ["Flags", (own) => own.flags.join(", "), ".wide"],
          ["", (own) => editing(send, "reservations", { name: own.name }, own.name, keys)],
        ],
        rows,
        empty("Nothing is reserved", "A reservation keeps nodes for a team, or for maintenance."),
      ),
    (send) =>
      button("Reserve nodes", () =>
        ask(
          "Reserve nodes",
          [required("Name", "name"), settingFields(keys)],
          "Reserve",
          ({ name, ...values }) => send("reservations", { verb: "add", name, settings: given(values) }),
        ),
      ),
  );
}

function audit() {
  let before = null;
  const from = (id) => () => {
    before = id;
    list.refresh();
  };
  const user = input("user", {
    type: "search",
    placeholder: "User",
    "aria-label": "User",
    onchange: from(null),
  });
  const refused = select(
    "refused",
    [
      ["", "Everything"],
      ["true", "Refused"],
    ],
    null,
    { "aria-label": "Which", onchange: from(null) },
  );
  const list = live(
    () => get(`${OWN}/audit`, { user: user.value, refused: refused.value, before, count: MOST_ROWS }),
    (entries) => [
      table(
        [
          ["When", (own) => time(own.time)],
          ["Who", (own) => [own.user || "–", h("small.line", {}, own.via)]],
          ["Cluster", (own) => own.cluster, ".wide"],
          [
            "What",
            (own) => [
              h("strong", {}, own.act),
              " ",
              own.detail,
              own.refusal && h("span.line", {}, badge("REFUSED"), ` ${own.refusal}`),
            ],
            ".wrap",
          ],
        ],
        entries,
        empty("Nothing is logged", "Administrative acts and refused requests show here."),
      ),
      h(
        "div.row.pager",
        {},
        before && button("Newest", from(null)),
        entries.length === MOST_ROWS && button("Older", from(entries.at(-1).id)),
      ),
    ],
    10,
  );
  return [h("div.row.filters", {}, user, refused), card(null, list)];
}

/** @param {string} [chosen] */
export function adminPage(chosen = mayOperate() ? "nodes" : "accounts") {
  const tabs = Object.entries(TABS).filter(([name]) => mayOperate() || name === "accounts");
  const tab = ([name, [text]]) =>
    h("a.chip", { href: address(`/admin/${name}`), "aria-current": name === chosen && "page" }, text);
  const page = /** @type {Function} */ (tabs.find(([name]) => name === chosen)?.[1][1]);
  return [
    heading("Admin"),
    h("nav.row", { "aria-label": "Admin" }, tabs.map(tab)),
    page ? page() : card(null, empty("That page is for operators")),
  ];
}
