// The frame around every page, and which page a path is.

import { adminPage } from "./admin.js";
import { OWN, address, get, go, mayOperate, post, query, session } from "./api.js";
import { clusterPage, clustersPage } from "./cluster.js";
import { datasetsPage } from "./datasets.js";
import { button, empty, fill, h, link, problem, select, toast } from "./dom.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { signInPage } from "./sign-in.js";
import { submitPage } from "./submit.js";
import { tokensPage } from "./tokens.js";
import { usagePage } from "./usage.js";

/** @type {[RegExp, string, (...parts: string[]) => import("./dom.js").Content][]} */
const PAGES = [
  [/^\/$/, "Cluster", clusterPage],
  [/^\/clusters$/, "All clusters", clustersPage],
  [/^\/jobs$/, "Jobs", jobsPage],
  [/^\/jobs\/([\d_+]+)$/, "Job", jobPage],
  [/^\/submit$/, "Submit a job", submitPage],
  [/^\/usage$/, "Usage", usagePage],
  [/^\/datasets$/, "Datasets", datasetsPage],
  [/^\/admin(?:\/(\w+))?$/, "Admin", adminPage],
  [/^\/tokens$/, "Tokens", tokensPage],
];

const app = document.getElementById("app");

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (dataset.theme = isDark ? "light" : "dark"));
}

function header() {
  const [path, hasSeveral] = [location.pathname, session.clusters.length > 1];
  const places = [
    hasSeveral && ["/clusters", "All clusters"],
    ["/", "Cluster"],
    ["/jobs", "Jobs"],
    ["/usage", "Usage"],
    ["/datasets", "Datasets"],
    (mayOperate() || session.role === "coordinator") && ["/admin", "Admin"],
  ];
  const tab = ([to, text]) =>
    h("a", { href: address(to), "aria-current": (path === to || path.startsWith(`${to}/`)) && "page" }, text);
  const onchange = (event) =>
    go(address(path.startsWith("/jobs/") ? "/jobs" : path, { cluster: event.target.value }));
  const signOut = () =>
    post("/sign-out").then(
      () => location.assign("/"),
      (error) => toast(error.message, ".bad"),
    );
  return h(
    "header",
    {},
    h("a.brand", { href: "/" }, h("img", { src: "/assets/icon.svg", alt: "" }), "Sluice"),
    hasSeveral &&
      select(
        "cluster",
        session.clusters.map((name) => [name]),
        query().get("cluster") ?? session.cluster,
        { "aria-label": "Cluster", onchange },
      ),
    h("nav", { "aria-label": "Pages" }, places.filter(Boolean).map(tab)),
    h(
      "details.menu",
      {},
      h("summary", {}, session.user, h("small", {}, session.role)),
      h(
        "div",
        {},
        session.role !== "viewer" && link("/tokens", "Tokens and sessions"),
        button("Light or dark", switchTheme),
        button("Sign out", signOut),
      ),
    ),
  );
}

/** @param {Event} [event] */
function show(event) {
  const path = location.pathname.replace(/(.)\/$/, "$1");
  const [pattern, title, page] = PAGES.find(([own]) => own.test(path)) ?? [
    /^/,
    "Not found",
    () => empty("There is no such page", link("/", "Go to the cluster")),
  ];
  const parts = pattern.exec(path).slice(1);
  const main = h("main.stack", { id: "main", tabindex: -1 }, page(...parts));
  document.title = `${[title, ...parts].join(" ").trim()} · Sluice`;
  app.replaceChildren(h("a.skip", { href: "#main" }, "Skip to the page"), header(), main);
  if (event) main.focus({ preventScroll: true });
}

/** @param {MouseEvent} event */
function follow(event) {
  const anchor = /** @type {Element} */ (event.target).closest("a");
  if (
    anchor?.getAttribute("href").startsWith("/") &&
    !anchor.hasAttribute("download") &&
    !(event.ctrlKey || event.metaKey || event.shiftKey)
  ) {
    event.preventDefault();
    go(anchor.href);
    scrollTo(0, 0);
  }
}

try {
  Object.assign(session, await get(`${OWN}/session`));
  addEventListener("popstate", (event) => location.hash || show(event));
  addEventListener("click", follow);
  show();
} catch (error) {
  fill(
    app,
    error.status === 401
      ? signInPage()
      : h(
          "main",
          {},
          problem(
            error.message,
            button("Try again", () => location.reload()),
          ),
        ),
  );
}
