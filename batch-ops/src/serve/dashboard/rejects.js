// An execution's rejects: by reason, searched, and as a file.

/** @typedef {{step: string, phase: string, class: string, message: string, record: string, line: number | null, number: number, source: string, resolved: boolean}} Reject */

const REJECTS_AT_ONCE = 25;
const LONGEST_TEXT = 2000;

/** @param {Step[]} steps */
function reasonsIn(steps) {
  /** @type {Map<string, Reason>} */
  const reasons = new Map();
  for (const reason of steps.flatMap((step) => step.rejects ?? [])) {
    const key = `${reason.phase} ${reason.class}`;
    reasons.set(key, { ...reason, count: reason.count + (reasons.get(key)?.count ?? 0) });
  }
  return [...reasons.values()].sort((one, other) => other.count - one.count);
}

/** @param {Reject} reject */
function rejectRow({ source, line, number, message, record, resolved, ...reason }) {
  const place = element("span", { title: source }, `${source.split("/").pop()}${line === null ? `, record ${number}` : `:${line}`}`);
  return [box("stack", place, quiet(reason.step)), box("stack", reason.class, quiet(resolved ? "resolved" : reason.phase)),
    box("stack", message.slice(0, LONGEST_TEXT), element("code", {}, record.slice(0, LONGEST_TEXT)))];
}

/** @param {number} id */
function rejectsPanel(id) {
  const [alert, list, filter] = [alertBox(), box("region"), new URLSearchParams()];
  let [newest, hasLoaded, shown] = [0, false, /** @type {Reason[]} */ ([])];

  /** @type {(found?: Reject[], after?: string | null) => Promise<void>} */
  const load = async (found = [], after = "0-0") => {
    const [own, wanted] = [++newest, found.length + REJECTS_AT_ONCE];
    while (after && found.length < wanted) {
      /** @type {{content: Reject[], next: string | null}} */
      const page = await api(`/executions/${id}/rejects?${filter}&after=${after}&size=${wanted - found.length}`);
      if (own !== newest) return;
      [found, after] = [[...found, ...page.content], page.next];
      const rest = after && (found.length < wanted ? quiet("Searching…") : button("Show more", alert, () => load(found, after)));
      list.replaceChildren(...present([found.length > 0 && table(["Where", "Reason", "Message and record"], found.map(rejectRow)), rest || (!found.length && quiet("None matches."))]));
    }
  };
  const reload = () => load().catch((error) => void (alert.textContent = error.message));

  /** @param {Reason} reason */
  const isChosen = (reason) => filter.get("class") === reason.class && filter.get("phase") === reason.phase;
  /** @param {Reason} reason */
  const chip = (reason) => {
    const onclick = () => {
      const wasChosen = isChosen(reason);
      for (const key of /** @type {const} */ (["class", "phase"])) wasChosen ? filter.delete(key) : filter.set(key, reason[key]);
      chips.show([shown, `${filter}`]);
      reload();
    };
    return element("button", { className: "chip", ariaPressed: String(isChosen(reason)), onclick }, element("b", {}, count(reason.count)), ` ${reason.class} `, quiet(reason.phase));
  };
  const chips = region((/** @type {[Reason[], string]} */ [reasons]) => [box("line", ...reasons.map(chip))]);

  const oninput = () => {
    filter.set("search", search.value);
    reload();
  };
  const search = element("input", { type: "search", placeholder: "Search records and messages", ariaLabel: "Search", oninput });
  const download = button("Download CSV", alert, async () => {
    const href = URL.createObjectURL(await (await request(`/executions/${id}/rejects.csv?${filter}`)).blob());
    element("a", { href, download: `rejects-${id}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  const node = card("Rejects", box("heading", chips.node, box("line", search, download)), alert, list);

  /** @param {Step[]} steps */
  const show = (steps) => {
    const before = shown.reduce((sum, reason) => sum + reason.count, 0);
    shown = reasonsIn(steps);
    node.hidden = shown.length === 0;
    chips.show([shown, `${filter}`]);
    if (!node.hidden && (!hasLoaded || (before < REJECTS_AT_ONCE && total(steps, skipsOf) > before))) reload();
    hasLoaded = !node.hidden;
  };
  return { node, show };
}

