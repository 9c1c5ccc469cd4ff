import { get, post } from "./api.js";
import { field, form, h, input, live, problem } from "./dom.js";

export function signInPage() {
  const fields = [
    field(
      "User name",
      input("user", { required: true, autofocus: true, autocomplete: "username", autocapitalize: "none" }),
    ),
    field(
      "Password",
      input("password", { type: "password", required: true, autocomplete: "current-password" }),
    ),
  ];
  const ways = live(
    () => get("/sign-in/ways"),
    (own) => [
      h("h1", {}, `Sign in to ${own.cluster}`),
      own.problem && problem(own.problem),
      own.oidc && h("a.button.primary", { href: "/sign-in/oidc" }, "Sign in with your organisation"),
      own.password &&
        form(fields, h(own.oidc ? "button" : "button.primary", {}, "Sign in"), (values) =>
          post("/sign-in/password", values).then(() => location.reload()),
        ),
      h(
        "p.muted",
        {},
        own.oidc || own.password ? "Or run " : "Run ",
        h("code", {}, "sluice web link"),
        " on the cluster, and open the link that it prints.",
      ),
    ],
  );
  return h(
    "main.gate",
    {},
    h("div.brand", {}, h("img", { src: "/assets/icon.svg", alt: "" }), "Sluice"),
    h("section.card", {}, ways),
  );
}
