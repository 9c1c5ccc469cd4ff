// GPU-hours, share, waste and cost, of the user or of a team.

import { OWN, SLURM, address, get, go, query, session } from "./api.js";
import { chart } from "./chart.js";
import { card, empty, figure, h, heading, input, link, live, meter, select, table } from "./dom.js";
import { ifSet, number, percent } from "./text.js";

const report = async (kind, parameters) => (await get(`${OWN}/report/${kind}`, parameters))[kind];
const csv = (kind, parameters) =>
  h(
    "a.button",
    { href: address(`${OWN}/report/${kind}/csv`, parameters), download: `${kind}-${parameters.month}.csv` },
    "Export CSV",
  );
const hours = (value) => number(value, value < 10 ? 2 : 0);

function shareOf(shares, { user, team }) {
  const own = shares.filter((share) =>
    team ? share.name === team && share.type[0] !== "USER" : share.name === user && share.type[0] === "USER",
  );
  return (
    own.length > 0 &&
    figure(
      "Recent use",
      percent(100 * own.reduce((sum, share) => sum + ifSet(share.usage_normalized), 0)),
      team
        ? `of the cluster; it has ${percent(100 * ifSet(own[0].shares_normalized))} of its level's shares`
        : `of the cluster; fair-share factor ${number(ifSet(own[0].fairshare.factor), 2)}`,
    )
  );
}

async function load(scope, shares) {
  const by = scope.user ? "team" : "user";
  // A site without rates has no bill, and the rest stands without it.
  const [usage, waste, daily, bill] = await Promise.all([
    report("usage", { ...scope, by }),
    report("waste", scope),
    report("daily", scope),
    report("bill", { ...scope, by }).catch((error) => error.message),
  ]);
  return { usage, waste, daily, bill, by, scope, shares };
}

function draw({ usage, waste, daily, bill, by, scope, shares }) {
  const [{ total }, who] = [usage, by === "user" ? "User" : "Team"];
  const days = daily.rows.map((row) => [new Date(`${row.day}T00:00`).getTime() / 1000, row.gpu_hours]);
  return [
    h(
      "div.figures",
      {},
      figure("GPU-hours", hours(total.gpu_hours), `in ${number(total.jobs)} jobs`),
      figure("GPU load", percent(total.busy_percent), "mean while held"),
      figure("Wasted", hours(total.wasted_hours), `GPU-hours left idle, ${percent(total.wasted_percent)}`),
      shareOf(shares, scope),
      figure("Cost", bill.total?.amount ?? "–", bill.total ? session.currency : "no rate is set"),
    ),
    card(
      "By day",
      chart("GPU-hours", [{ name: "Held", tone: 0, isFilled: true, points: days }], hours, {
        when: (at) => new Date(at * 1000).toLocaleDateString(undefined, { dateStyle: "medium" }),
      }),
      csv("daily", scope),
    ),
    card(
      `By ${by}`,
      table(
        [
          [who, (row) => row[by] || "–"],
          ["GPU-hours", (row) => hours(row.gpu_hours), ".number"],
          [
            "Load",
            (row) => row.busy_percent != null && meter(row.busy_percent, 100, percent(row.busy_percent)),
            ".wide",
          ],
          ["Wasted", (row) => hours(row.wasted_hours), ".number"],
          ["Energy, kWh", (row) => number(row.energy_kwh, 1), ".number.wide"],
          ["Jobs", (row) => number(row.jobs), ".number"],
        ],
        usage.rows,
        empty("No GPU was used in this month"),
      ),
      csv("usage", { ...scope, by }),
    ),
    card(
      "Jobs that left GPUs idle",
      table(
        [
          ["Job", (row) => link(`/jobs/${row.job}`, row.job)],
          ["Name", (row) => h("span.clip", {}, row.name)],
          ["User", (row) => row.user, ".wide"],
          ["Wasted", (row) => hours(row.wasted_hours), ".number"],
          ["Of its time", (row) => percent(row.wasted_percent), ".number"],
        ],
        waste.rows.slice(0, 10),
        empty("Nothing was wasted", "No job held a GPU idle for long."),
      ),
      csv("waste", scope),
    ),
    card(
      "Cost",
      bill.rows
        ? table(
            [
              [who, (row) => row[by] || "–"],
              ["GPU", (row) => row.gpu_type],
              ["Hours", (row) => hours(row.hours), ".number"],
              ["Rate", (row) => row.rate, ".number.wide"],
              ["QOS factor", (row) => row.qos_factor, ".number.wide"],
              [session.currency, (row) => row.amount, ".number"],
            ],
            bill.rows,
            empty("Nothing is owed"),
          )
        : empty("There is no bill", bill),
      bill.rows && csv("bill", { ...scope, by }),
    ),
  ];
}

export function usagePage() {
  const today = new Date();
  const month =
    query().get("month") ?? `${today.getFullYear()}-${String(today.getMonth() + 1).padStart(2, "0")}`;
  const whose = query().get("whose") ?? (session.role === "viewer" ? "*" : "");
  const scope = { month, ...(whose === "" ? { user: session.user } : whose !== "*" && { team: whose }) };
  return live(
    async () => (await get(`${SLURM}/shares`)).shares.shares,
    (shares) => {
      const own = shares
        .filter((share) => share.type[0] === "USER" && share.name === session.user)
        .map((share) => share.parent);
      const others =
        session.role === "user"
          ? []
          : shares.filter((share) => share.type[0] !== "USER").map((share) => share.name);
      const teams = [...new Set([...own, ...session.coordinates, ...others])].map((team) => [
        team,
        `Team ${team}`,
      ]);
      const change = (name) => (event) => go(address("/usage", { month, whose, [name]: event.target.value }));
      return [
        heading(
          "Usage",
          select("whose", [["", "Mine"], ...teams, ["*", "Everyone's"]], whose, {
            "aria-label": "Whose",
            onchange: change("whose"),
          }),
          input("month", { type: "month", value: month, "aria-label": "Month", onchange: change("month") }),
        ),
        live(() => load(scope, shares), draw),
      ];
    },
  );
}
