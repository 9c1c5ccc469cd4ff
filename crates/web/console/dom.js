// Builds the page's parts. Text only ever becomes a text node, so no name or output can be markup.

import { address } from "./api.js";
import { number, phrase } from "./text.js";

/** @typedef {Node | string | number | false | null | undefined | any[]} Content */

const SVG_TAGS = new Set(["svg", "path", "line", "rect"]);
const TONES = {
  RUNNING: "good",
  COMPLETED: "done",
  PENDING: "wait",
  SUSPENDED: "wait",
  CONFIGURING: "wait",
  COMPLETING: "done",
  CANCELLED: "plain",
  REQUEUED: "plain",
  RESIZING: "plain",
};

/** @param {Content[]} content */
const nodes = (content) => content.flat(9).filter((part) => part || part === 0);

/** @param {string} name a tag, with any `.classes` @param {Record<string, any>} attributes @param {...Content} content @returns {any} */
export function h(name, attributes = {}, ...content) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...nodes(content));
  return element;
}

/** Replaces what an element holds, and keeps the keyboard's place and the tables' scrolling. @param {HTMLElement} box @param {...Content} content */
export function fill(box, ...content) {
  const stops = () => [...box.querySelectorAll("a, button, [tabindex]")];
  // A row may move, and the keyboard must not land on another row's button.
  const identity = (stop) => stop.closest("tr")?.cells[0].textContent;
  const [focused, row] = [document.activeElement, identity(document.activeElement ?? box)];
  const alike = () => stops().filter((stop) => identity(stop) === row);
  const place = alike().indexOf(focused);
  const scrolls = [...box.querySelectorAll(".scroll")].map((own) => own.scrollLeft);
  box.replaceChildren(...nodes(content));
  /** @type {HTMLElement} */ (alike()[place])?.focus({ preventScroll: true });
  box.querySelectorAll(".scroll").forEach((own, at) => (own.scrollLeft = scrolls[at] ?? 0));
}

/**
 * An element that shows what `load` brings, and again every so many seconds while it is on a visible page.
 * @template T @param {() => Promise<T>} load @param {(data: T) => Content} draw
 * @returns {HTMLElement & {refresh: () => Promise<void>}}
 */
export function live(load, draw, seconds = 0) {
  const [notice, shown] = [h("div"), h("div.stack", {}, h("p.loading", {}, "Loading…"))];
  const box = h("div.live", {}, notice, shown);
  let [last, timer, turn] = [null, 0, 0];
  const later = (delay) =>
    (timer = setTimeout(() => box.isConnected && (document.hidden ? later(delay) : box.refresh()), delay));
  box.refresh = async () => {
    const [own, began] = [++turn, performance.now()];
    clearTimeout(timer);
    try {
      const data = await load();
      if (own !== turn) return;
      fill(notice);
      if (last !== (last = JSON.stringify(data))) fill(shown, draw(data));
    } catch (error) {
      if (own !== turn) return;
      fill(notice, problem(error.message, button("Try again", box.refresh)));
      if (last === null) fill(shown);
    }
    // A large cluster is asked less often.
    if (seconds) later(Math.max(seconds * 1000, 5 * (performance.now() - began)));
  };
  box.refresh();
  return box;
}

/** @param {string} text @param {() => unknown} onclick */
export const button = (text, onclick, kind = "") => h(`button${kind}`, { type: "button", onclick }, text);
/** @param {string} path @param {Content} content */
export const link = (path, content, parameters = {}) => h("a", { href: address(path, parameters) }, content);
/** @param {Content} title @param {...Content} actions */
export const heading = (title, ...actions) =>
  h("div.heading", {}, h("h1", {}, title), h("div.row", {}, actions));
/** @param {Content} title @param {Content} content @param {...Content} actions */
export const card = (title, content, ...actions) =>
  h(
    "section.card",
    {},
    title && h("div.heading", {}, h("h2", {}, title), h("div.row", {}, actions)),
    content,
  );
/** @param {string} title @param {...Content} advice */
export const empty = (title, ...advice) => h("div.empty", {}, h("strong", {}, title), h("p", {}, advice));
/** @param {...Content} content */
export const problem = (...content) =>
  h(
    "div.problem",
    { role: "alert" },
    content.map((part) => h("span", {}, part)),
  );
/** @param {string} text */
export const badge = (text, tone = TONES[text] ?? "bad") => h(`span.badge.${tone}`, {}, phrase(text));
/** @param {string} label @param {Content} value @param {Content} [note] */
export const figure = (label, value, note) =>
  h("div.figure", {}, h("span", {}, label), h("strong", {}, value), h("small", {}, note));
/** @param {number} part @param {number} whole */
export const meter = (part, whole, text = `${number(part)} / ${number(whole)}`) =>
  h(
    "span.meter",
    {},
    h("span.bar", {}, h("i", { style: { width: `${Math.min(100, (100 * part) / (whole || 1))}%` } })),
    text,
  );
/** @param {[string, Content][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    {},
    pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );

/**
 * A column is its heading, what it shows of a row, and any classes: `.number`, or `.wide` to leave it off a phone.
 * @template T @param {[string, (row: T) => Content, string?][]} columns @param {T[]} rows @param {Content} [otherwise]
 */
export function table(columns, rows, otherwise) {
  if (!rows.length) return otherwise;
  const head = h(
    "tr",
    {},
    columns.map(([name, , kind]) => h(`th${kind ?? ""}`, { scope: "col" }, name)),
  );
  const line = (row) =>
    h(
      "tr",
      {},
      columns.map(([, show, kind]) => h(`td${kind ?? ""}`, {}, show(row))),
    );
  return h("div.scroll", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map(line))));
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export const field = (label, control, hint) =>
  h("div.field", {}, h("label", {}, h("span", {}, label), control), hint && h("small", {}, hint));
/** @param {string} name */
export const input = (name, attributes = {}) =>
  h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes });
/** @param {string} name @param {string[][]} choices each a value and its text @param {string | null} [chosen] */
export const select = (name, choices, chosen, attributes = {}) =>
  h(
    "select",
    { name, ...attributes },
    choices.map(([value, text]) => h("option", { value, selected: value === chosen }, text ?? value)),
  );

/** A form that shows its own failure, and cannot be sent twice. @param {Content} fields @param {Content} buttons @param {(values: Record<string, any>) => Promise<unknown>} send */
export function form(fields, buttons, send) {
  const [notice, all] = [h("div"), h("fieldset.row")];
  const onsubmit = async (event) => {
    event.preventDefault();
    all.disabled = true;
    fill(notice);
    await send(Object.fromEntries(new FormData(event.target))).catch((error) =>
      fill(notice, problem(error.message)),
    );
    all.disabled = false;
  };
  fill(all, buttons);
  return h("form.stack", { onsubmit }, fields, notice, all);
}

/** Asks before an action. `send` gives what to tell the user. @param {string} title @param {Content} fields @param {string} verb @param {(values: Record<string, any>) => Promise<string>} send */
export function ask(title, fields, verb, send, kind = ".primary") {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() });
  const buttons = [h(`button${kind}`, {}, verb), button("Back", () => dialog.close())];
  fill(
    dialog,
    h("h2", {}, title),
    form(fields, buttons, async (values) => {
      toast(await send(values));
      dialog.close();
    }),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {string} text */
export function toast(text, kind = "") {
  const note = h(`div.toast${kind}`, {}, text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), 4000 + 40 * text.length);
}
