// The list of jobs, and one job's history and form.

const HISTORY_PAGE = 30;

/** @returns {Promise<Page>} */
async function jobsPage() {
  /** @param {Job} job */
  const row = ({ name, about, last_execution: last, next_run: next }) => [
    box("stack", link(`#${jobPath(name)}`, name), quiet(about.split("\n")[0])),
    last ? link(executionPage(last.execution_id), badge(last)) : quiet("never"),
    last && moment(last.started),
    last && duration(taken(last)),
    next && moment(next),
  ];
  const list = region((/** @type {Job[]} */ jobs) => [card("Jobs", table(["Job", "Last run", "Started", "Took ", "Next run"], jobs.map(row)))]);
  const refresh = async () => list.show(await api("/jobs"));
  await refresh();
  return { parts: [list.node], refresh };
}

/** @param {Execution[]} runs */
function durationChart(runs) {
  const longest = Math.max(...runs.map(taken), 0.001);
  /** @param {Execution} run */
  const bar = (run) => {
    const title = `Execution ${run.execution_id}: ${run.exit_status}, ${duration(taken(run))}`;
    return element("a", { className: `bar ${tone(run)}`, href: executionPage(run.execution_id), title, ariaLabel: title, place: { share: taken(run) / longest } });
  };
  return box("chart", box("axis", quiet(duration(longest)), quiet("0")), box("bars", ...runs.toReversed().map(bar)));
}

/** @param {Parameter} parameter */
function inputFor(parameter) {
  const { name, type, required, many } = parameter;
  if (many) return element("textarea", { name, placeholder: "one value a line" });
  if (type === "bool") return element("input", { name, type: "checkbox", checked: parameter.default === true });
  return element("input", { name, required, type: type === "NaiveDate" ? "date" : "text", placeholder: String(parameter.default ?? type) });
}

/** @param {HTMLInputElement | HTMLTextAreaElement} input */
function valueIn(input) {
  if (input instanceof HTMLTextAreaElement) return input.value.split("\n").filter(Boolean);
  return input.type === "checkbox" ? input.checked : input.value || null;
}

/** @param {Job} job */
function launchForm(job) {
  const [inputs, again, alert] = [job.parameters.map(inputFor), element("input", { type: "checkbox" }), alertBox()];
  const launch = button("Launch", alert, async () => {
    if (!form.reportValidity()) return;
    const parameters = Object.fromEntries(inputs.map((input) => [input.name, valueIn(input)]));
    location.hash = executionPage((await api(`${jobPath(job.name)}/launch`, { parameters, again: again.checked })).execution_id);
  }, "primary");
  launch.type = "submit";
  const fields = job.parameters.map(({ name, help }, at) => element("label", {}, element("b", {}, name), inputs[at], quiet(help)));
  const onsubmit = (/** @type {Event} */ event) => event.preventDefault();
  const form = element("form", { onsubmit }, box("fields", ...fields), box("line", launch, element("label", { className: "line" }, again, "as a new instance, if this one has ended")), alert);
  return card("Launch", form);
}

/** @type {(name: string, page: number) => Promise<Page>} */
async function jobPage(name, page) {
  /** @param {Execution} run */
  const row = (run) => [link(executionPage(run.execution_id), `#${run.execution_id}`), badge(run), moment(run.started), duration(taken(run)), parametersOf(run)];
  const history = region((/** @type {{content: Execution[], total: number}} */ { content, total }) => {
    if (total === 0) return [card("History", quiet("It has never run."))];
    const pager = box("line", page > 0 && link(`#${jobPath(name)}/${page - 1}`, "← Newer"), quiet(`${count(total)} execution(s)`),
      (page + 1) * HISTORY_PAGE < total && link(`#${jobPath(name)}/${page + 1}`, "Older →"));
    return [card("History", durationChart(content), table(["Execution", "Status", "Started", "Took ", "Parameters"], content.map(row)), pager)];
  });
  const refresh = async () => history.show(await api(`${jobPath(name)}/executions?page=${page}&size=${HISTORY_PAGE}`));
  /** @type {[Job[], void]} */
  const [jobs] = await Promise.all([api("/jobs"), refresh()]);
  const job = jobs.filter((job) => job.name === name)[0];
  const heading = box("heading", box("stack", element("h1", {}, name), quiet(job.about)), job.next_run && box("stack", quiet("Next run"), moment(job.next_run)));
  return { parts: [heading, ...(session.mayOperate ? [launchForm(job)] : []), history.node], refresh };
}

