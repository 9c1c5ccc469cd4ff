// Numbers and times, for people.

/** @param {number | null | undefined} value */
export const number = (value, digits = 0) =>
  value?.toLocaleString(undefined, { maximumFractionDigits: digits }) ?? "–";

/** @param {number | null | undefined} value */
export const percent = (value) => (value == null ? "–" : `${Math.round(value)}%`);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Its two largest units. @param {number | null} seconds */
export function duration(seconds) {
  if (seconds == null) return "unlimited";
  const parts = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const first = parts.findIndex((part, at) => part > 0 || at === 3);
  const shown = parts.map((part, at) => `${part}${"dhms"[at]}`).slice(first, first + 2);
  return shown.filter((part, at) => at === 0 || !part.startsWith("0")).join(" ");
}

/** @param {number | null} seconds Unix time */
export function time(seconds) {
  if (!seconds) return "–";
  const date = new Date(seconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(
    undefined,
    isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" },
  );
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${number(count / 1024 ** power, 1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** `OUT_OF_MEMORY` as `Out of memory`. @param {string} word */
export const phrase = (word) =>
  word.charAt(0).toUpperCase() + word.slice(1).toLowerCase().replace(/[_-]/g, " ");

/** One of Slurm's `{set, infinite, number}`. @param {{set: boolean, number: number} | undefined} marked */
export const ifSet = (marked) => (marked?.set ? marked.number : null);
