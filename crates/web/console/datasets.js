import { OWN, get } from "./api.js";
import { card, empty, facts, h, heading, live, table } from "./dom.js";
import { bytes, number, time } from "./text.js";

const MOST_VERSIONS = 10;

function dataset({ name, description, owner, account, labels, readers, versions, distinct_bytes }) {
  const granted = readers.everyone
    ? "Everyone"
    : [owner, ...readers.users, ...readers.accounts.map((team) => `team ${team}`)].join(", ");
  return card(
    name,
    [
      description && h("p", {}, description),
      facts([
        ["Owner", owner],
        ["Team", account],
        ["Readers", granted],
        ["Size", bytes(distinct_bytes)],
        .../** @type {[string, string][]} */ (Object.entries(labels)),
      ]),
      table(
        [
          ["Version", (own) => own.number],
          ["Added", (own) => `${time(own.added)} by ${own.added_by}`],
          ["Files", (own) => number(own.files), ".number"],
          ["Size", (own) => bytes(own.bytes), ".number"],
          ["Note", (own) => own.note, ".wide"],
          ["Source", (own) => h("span.clip", {}, own.source), ".wide"],
        ],
        versions.slice(-MOST_VERSIONS).reverse(),
      ),
    ],
    h("code", {}, `--dataset=${name}`),
  );
}

export const datasetsPage = () => [
  heading("Datasets"),
  live(
    () => Promise.all([get(`${OWN}/datasets`), get(`${OWN}/datasets/quotas`)]),
    ([all, quotas]) => [
      all.length
        ? all.map(dataset)
        : card(
            null,
            empty(
              "No dataset is open to you",
              "Make one with ",
              h("code", {}, "sluice dataset register NAME FOLDER"),
              ", or ask an owner for a grant.",
            ),
          ),
      quotas.length > 0 &&
        card(
          "Teams' storage",
          table(
            [
              ["Team", (own) => own.account],
              ["Used", (own) => bytes(own.used_bytes), ".number"],
              ["Quota", (own) => (own.limit_bytes == null ? "None" : bytes(own.limit_bytes)), ".number"],
            ],
            quotas,
          ),
        ),
    ],
  ),
];
