// What the pages share. Elements are only ever built from text, so no data can become markup.

/**
 * @typedef {{name: string, type: string, required: boolean, many: boolean, help: string, default: unknown}} Parameter
 * @typedef {{phase: string, class: string, count: number}} Reason
 * @typedef {{name: string, partition_of?: string, status: string, exit_status?: string, failure?: string, execution_id: number,
 *   started: string, ended: string | null, share_read?: number, records_before: number, read: number, written: number,
 *   filtered: number, read_skips: number, process_skips: number, write_skips: number, retries: number,
 *   seconds: Record<string, number>, rejects?: Reason[]}} Step
 * @typedef {{job: string, execution_id: number, status: string, exit_status: string, parameters: Record<string, unknown>,
 *   started: string, ended: string | null, heartbeat: string, process: string, schedule?: string, failure?: string,
 *   overrides?: string[], resumed_by?: number, steps?: Step[]}} Execution
 * @typedef {{name: string, about: string, parameters: Parameter[], last_execution: Execution | null, next_run: string | null}} Job
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {{parts: Node[], refresh?: () => Promise<void>}} Page
 */

const API = `${location.pathname.replace(/\/+$/, "")}/api/batch`;
const TOKEN = `batch token ${API}`;
const session = { mayOperate: false };

class Unauthorized extends Error {}

/**
 * @param {string} path
 * @param {object} [body] makes it a POST
 */
async function request(path, body) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` };
  const answer = await fetch(location.origin + API + path, body ? { headers, method: "POST", body: JSON.stringify(body) } : { headers });
  if (answer.status === 401) throw new Unauthorized();
  if (!answer.ok) throw new Error((await answer.json().catch(() => ({}))).error ?? `The service answered ${answer.status}.`);
  return answer;
}

/** @type {(path: string, body?: object) => Promise<any>} */
const api = async (path, body) => (await request(path, body)).json();

/** @type {(children: Child[]) => (Node | string)[]} */
const present = (children) => children.flatMap((child) => (child ? [child] : []));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} properties `place` sets its variables for the style sheet
 * @param {...Child} children
 */
function element(tag, { place = {}, ...properties }, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const [name, value] of Object.entries(/** @type {object} */ (place))) made.style.setProperty(`--${name}`, String(value));
  made.append(...present(children));
  return made;
}

/** @type {(className: string, ...children: Child[]) => HTMLElement} */
const box = (className, ...children) => element("div", { className }, ...children);

/** @type {(text: string) => HTMLElement} */
const quiet = (text) => element("span", { className: "quiet" }, text);

/** @type {(href: string, ...children: Child[]) => HTMLElement} */
const link = (href, ...children) => element("a", { href }, ...children);

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
const card = (title, ...children) => element("section", {}, element("h2", {}, title), ...children);

/**
 * A heading that ends in a blank is that of a column of numbers.
 * @type {(headings: string[], rows: Child[][]) => HTMLElement}
 */
function table(headings, rows) {
  /** @type {(tag: "th" | "td", cells: Child[]) => HTMLElement} */
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell, at) => element(tag, { className: headings[at].endsWith(" ") ? "number" : "" }, cell)));
  return box("scrolls", element("table", {}, element("thead", {}, row("th", headings)), element("tbody", {}, ...rows.map((cells) => row("td", cells)))));
}

/**
 * A button that shows its action's error in `alert`.
 * @type {(label: string, alert: HTMLElement, action: () => Promise<void>, className?: string) => HTMLButtonElement}
 */
function button(label, alert, action, className = "") {
  const onclick = async () => {
    made.disabled = true;
    alert.textContent = "";
    await action().catch((error) => (alert.textContent = error.message));
    made.disabled = false;
  };
  const made = element("button", { type: "button", className, onclick }, label);
  return made;
}

const alertBox = () => element("p", { className: "alert", role: "alert" });

/**
 * Redraws a part only when its data has changed, so that a selection or a click in it survives.
 * @template Data
 * @param {(data: Data) => Child[]} draw
 */
function region(draw) {
  const node = box("region");
  let drawn = "";
  /** @param {Data} data */
  const show = (data) => {
    if (drawn !== (drawn = JSON.stringify(data))) node.replaceChildren(...present(draw(data)));
  };
  return { node, show };
}

/** @type {(run: {status: string}) => boolean} */
const isRunning = (run) => run.status === "STARTED" || run.status === "STOPPING";

/** @type {(run: {status: string, exit_status?: string}) => string} */
const tone = (run) => (run.exit_status?.includes("SKIPS") ? "skips" : run.status.toLowerCase());

/** @type {(run: {status: string, exit_status?: string}) => HTMLElement} */
const badge = (run) => element("span", { className: `badge ${tone(run)}` }, run.status === "STOPPING" ? run.status : (run.exit_status ?? run.status));

/** @type {(number: number) => string} */
const count = (number) => Math.round(number).toLocaleString("en");

/** @type {(time: string) => HTMLElement} */
const moment = (time) => element("time", { dateTime: time, title: time }, new Date(time).toLocaleString("sv"));

/** @type {(from: string, to: string) => number} */
const between = (from, to) => Math.max(0, (Date.parse(to) - Date.parse(from)) / 1000);

/** @type {(run: Execution) => number} */
const taken = (run) => between(run.started, run.ended ?? run.heartbeat);

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @type {(run: Execution) => HTMLElement} */
function parametersOf(run) {
  const given = Object.entries(run.parameters).filter(([, value]) => value !== null && value !== false);
  return element("code", {}, given.map(([name, value]) => `${name}=${typeof value === "string" ? value : JSON.stringify(value)}`).join("  "));
}

/** @type {(name: string) => string} */
const jobPath = (name) => `/jobs/${encodeURIComponent(name)}`;

/** @type {(id: number) => string} */
const executionPage = (id) => `#/executions/${id}`;

