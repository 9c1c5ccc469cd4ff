// The console's way to the REST API.

/** Who is signed in, as /sluice/v1/session says. @type {Record<string, any>} */
export const session = {};

export const SLURM = "/slurm/v0.0.45";
export const SLURMDB = "/slurmdb/v0.0.45";
export const OWN = "/sluice/v1";

export class Refusal extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const query = () => new URLSearchParams(location.search);

/** A path in the cluster that is being shown. Empty parameters are left out. @param {string} path */
export function address(path, parameters = {}) {
  const all = Object.entries({ cluster: query().get("cluster"), ...parameters });
  const search = new URLSearchParams(
    all.filter(([, value]) => value != null && value !== "").map(([name, value]) => [name, String(value)]),
  );
  return search.size ? `${path}?${search}` : path;
}

/** @param {string} method @param {string} url @param {object} [body] */
async function request(method, url, body) {
  const headers = { "X-Sluice-CSRF": session.csrf ?? "none", "Content-Type": "application/json" };
  const response = await fetch(url, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Refusal("The console cannot be reached.", 0);
  });
  const answer = await response.json().catch(() => null);
  if (response.status === 401 && session.user) location.reload();
  if (!response.ok || answer === null)
    throw new Refusal(
      answer?.errors?.[0]?.description || `The console answered ${response.status}.`,
      response.status,
    );
  return answer;
}

/** @param {string} path */
export const get = (path, parameters = {}) => request("GET", address(path, parameters));
/** @param {string} path */
export const post = (path, body = {}) => request("POST", address(path), body);
/** @param {string} path */
export const remove = (path) => request("DELETE", address(path));

/** @param {string} url */
export function go(url) {
  history.pushState(null, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}

export const mayOperate = () => ["operator", "admin"].includes(session.role);
