import { OWN, get, post, remove, session } from "./api.js";
import { ask, button, card, empty, field, fill, h, heading, live, select, table, toast } from "./dom.js";
import { time } from "./text.js";

const KINDS = { api: "Token", session: "Session", link: "Sign-in link" };
const LIVES = [
  ["3600", "An hour"],
  ["86400", "A day"],
  ["2592000", "30 days"],
  ["31536000", "A year"],
];

export function tokensPage() {
  const fresh = h("div");
  const revoke = (token) =>
    remove(`${OWN}/token/${token.id}`).then(list.refresh, (error) => toast(error.message, ".bad"));
  const list = live(
    () => get(`${OWN}/tokens`),
    (tokens) =>
      table(
        [
          ["Id", (own) => h("code", {}, own.id)],
          ["Kind", (own) => (own.id === session.token_id ? "This session" : KINDS[own.kind])],
          ["Made", (own) => time(own.issued), ".wide"],
          ["Expires", (own) => time(own.expires)],
          ["", (own) => button("Revoke", () => revoke(own)), ".number"],
        ],
        tokens,
        empty("You have no tokens"),
      ),
  );
  const make = () =>
    ask(
      "A new token",
      field("It lasts", select("seconds", LIVES, "86400")),
      "Make it",
      async ({ seconds }) => {
        const { token } = await post(`${OWN}/tokens`, { seconds: Number(seconds) });
        fill(
          fresh,
          card("Your new token", [
            h("p", {}, "Copy it now: it is not shown again. Give it to the REST API as X-SLURM-USER-TOKEN."),
            h("pre.output", { tabindex: 0 }, token),
          ]),
        );
        list.refresh();
        return "The token is made";
      },
    );
  return [heading("Tokens and sessions", button("New token", make, ".primary")), fresh, card(null, list)];
}
