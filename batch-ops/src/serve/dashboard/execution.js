// One execution: its state, its steps on a timeline, and where their time went.

const STEPS_SHOWN = 200;

/** @type {(step: Step) => number} */
const recordsOf = (step) => step.read + step.read_skips;

/** @type {(step: Step) => number} */
const skipsOf = (step) => step.read_skips + step.process_skips + step.write_skips;

/** @type {(run: Execution, step: Step) => string} */
const endOf = (run, step) => step.ended ?? run.ended ?? run.heartbeat;

/** @type {(steps: Step[], figure: (step: Step) => number) => number} */
const total = (steps, figure) => steps.reduce((sum, step) => sum + figure(step), 0);

/** @type {(run: Execution, step: Step) => Child} */
function paceOf(run, step) {
  if (step.execution_id !== run.execution_id) return quiet(`in #${step.execution_id}`);
  const [seconds, done, share] = [between(step.started, endOf(run, step)), recordsOf(step) - step.records_before, step.share_read];
  if (!isRunning(step)) return duration(seconds);
  if (!done || !seconds) return quiet("starting");
  const left = share && duration((recordsOf(step) * (1 / share - 1) * seconds) / done);
  return box("stack", !!share && element("progress", { value: share }), quiet(`${count(done / seconds)}/s${left ? `, ${left} left` : ""}`));
}

/** @type {(run: Execution, step: Step) => HTMLElement} */
function track(run, step) {
  const whole = Math.max(taken(run), 0.001);
  const place = { from: Math.min(1, between(run.started, step.started) / whole), share: between(step.started, endOf(run, step)) / whole };
  const title = Object.entries(step.seconds).map(([phase, seconds]) => `${phase} ${duration(seconds)}`).join(", ");
  return box("track", step.execution_id === run.execution_id && element("span", { className: `span ${tone(step)}`, title, place }));
}

/** @type {(run: Execution, steps: Step[]) => HTMLElement} */
function timeline(run, steps) {
  const inNeed = new Set(steps.toSorted((one, other) => Number(one.status === "COMPLETED") - Number(other.status === "COMPLETED")).slice(0, STEPS_SHOWN));
  /** @param {Step} step */
  const row = (step) => [
    element("span", { className: step.partition_of ? "partition" : "", title: step.failure ?? "" }, step.name),
    badge(step), track(run, step), count(recordsOf(step)), count(step.written), count(skipsOf(step)), paceOf(run, step),
  ];
  const rows = table(["Step", "Status", "Timeline", "Records ", "Written ", "Skipped ", "Time "], steps.filter((step) => inNeed.has(step)).map(row));
  return card("Steps", rows, steps.length > STEPS_SHOWN && quiet(`and ${count(steps.length - STEPS_SHOWN)} more`));
}

/** @type {(run: Execution, steps: Step[]) => HTMLElement} */
function figures(run, steps) {
  const own = steps.filter((step) => step.execution_id === run.execution_id);
  const rate = total(own, (step) => recordsOf(step) - step.records_before) / Math.max(taken(run), 0.001);
  const shown = {
    Records: count(total(steps, recordsOf)),
    Written: count(total(steps, (step) => step.written)),
    Skipped: count(total(steps, skipsOf)),
    Retries: count(total(steps, (step) => step.retries)),
    Time: duration(taken(run)),
    "Records a second": count(rate),
  };
  return box("figures", ...Object.entries(shown).map(([name, figure]) => box("stack", quiet(name), element("strong", {}, figure))));
}

/** @type {(id: number) => Promise<Page>} */
async function executionPageOf(id) {
  const [alert, rejects] = [alertBox(), rejectsPanel(id)];
  const heading = region((/** @type {Execution} */ run) => {
    /** @param {string} action */
    const operate = (action) => async () => {
      const now = (await api(`${jobPath(run.job)}/${action}/${id}`, {})).execution_id;
      if (now === id) await refresh();
      else location.hash = executionPage(now);
    };
    const abandon = async () => (confirm("Give this instance up? What it has committed stays, and it can never be resumed.") ? operate("abandon")() : undefined);
    const mayResume = session.mayOperate && !run.resumed_by && (run.status === "FAILED" || run.status === "STOPPED");
    const title = box("line", element("h1", {}, link(`#${jobPath(run.job)}`, run.job), ` #${id}`), badge(run));
    const origin = box("quiet", "Started ", moment(run.started), run.schedule ? ` by the schedule ${run.schedule}` : "", ` in ${run.process}`);
    return [
      box("heading", box("stack", title, origin, parametersOf(run), ...(run.overrides ?? []).map(quiet)), box("line",
        !!run.resumed_by && link(executionPage(run.resumed_by), `Resumed as #${run.resumed_by} →`),
        session.mayOperate && isRunning(run) && button("Stop", alert, operate("stop")),
        mayResume && button("Abandon", alert, abandon),
        mayResume && button("Restart", alert, operate("restart"), "primary"))),
      run.failure && element("pre", { className: "failure" }, run.failure),
    ];
  });
  const work = region((/** @type {Execution} */ run) => [figures(run, run.steps ?? []), timeline(run, run.steps ?? [])]);
  let hasEnded = false;
  const refresh = async () => {
    /** @type {Execution} */
    const run = await api(`/executions/${id}`);
    heading.show({ ...run, steps: [], heartbeat: "" });
    work.show(run);
    rejects.show(run.steps ?? []);
    hasEnded = run.status === "COMPLETED" || run.status === "ABANDONED" || !!run.resumed_by;
  };
  await refresh();
  return { parts: [heading.node, alert, work.node, rejects.node], refresh: async () => (hasEnded ? undefined : refresh()) };
}

