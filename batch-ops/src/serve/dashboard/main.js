// Signing in, and which page shows.

const REFRESH_MS = 1000;
const [top, main] = [document.getElementsByTagName("header")[0], document.getElementsByTagName("main")[0]];
const trouble = alertBox();

/** @type {Page | undefined} */
let current;

/** @param {string} problem */
function askForToken(problem) {
  current = undefined;
  const input = element("input", { type: "password", required: true, pattern: " *[!-~]+ *", autocomplete: "current-password" });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem(TOKEN, input.value.trim());
    open();
  };
  const label = element("label", {}, element("b", {}, "Token"), input, quiet("BATCH_TOKEN, or the one that serve has printed."));
  const form = element("form", { onsubmit }, label, element("button", { className: "primary" }, "Sign in"), element("p", { className: "alert" }, problem));
  top.replaceChildren(link("#/", "batch"));
  main.replaceChildren(box("narrow", card("Sign in", form)));
  input.focus();
}

/** @param {Error} error */
function report(error) {
  if (error instanceof Unauthorized) return askForToken("The service does not take this token.");
  trouble.textContent = error instanceof TypeError ? "The service does not answer." : error.message;
}

/** @returns {Promise<Page>} */
function pageAt() {
  const [, kind, key, page] = location.hash.split("/");
  if (kind === "jobs" && key) return jobPage(decodeURIComponent(key), Number(page) || 0);
  return kind === "executions" ? executionPageOf(Number(key)) : jobsPage();
}

async function open() {
  if (!sessionStorage.getItem(TOKEN)) return askForToken("");
  const address = location.hash;
  const signOut = () => {
    sessionStorage.removeItem(TOKEN);
    open();
  };
  [current, trouble.textContent] = [undefined, ""];
  try {
    session.mayOperate = (await api("/token")).role === "operator";
    top.replaceChildren(link("#/", "batch"), box("line", !session.mayOperate && quiet("read only"), element("button", { onclick: signOut }, "Sign out")));
    const page = await pageAt();
    if (address !== location.hash) return;
    current = page;
    main.replaceChildren(trouble, ...page.parts);
  } catch (error) {
    main.replaceChildren(trouble);
    report(/** @type {Error} */ (error));
  }
}

async function keepFresh() {
  if (!document.hidden) await current?.refresh?.().then(() => (trouble.textContent = ""), report);
  setTimeout(keepFresh, REFRESH_MS);
}

addEventListener("hashchange", open);
open();
setTimeout(keepFresh, REFRESH_MS);
