// Asks the server for its state once a second, while the page can be seen.

import { byId, put, setText, showRows } from "./dom.js";
import { showJob } from "./job.js";
import { activity, progress, showTimeline } from "./timeline.js";

const POLL_MS = 1000;
const PATIENCE_MS = 8000;

let state = null;
let seconds = 10;
let isPaused = false;
let latest = 0; // the number of the last request, whose answer alone is shown
let timer = 0;
let inspected = null; // the process whose stack is open

async function get(path, query) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

// Until the user chooses, the page stays with its job, and leaves one at rest for a newer one.
function followed() {
  if (!state?.job) return "";
  const isAtRest = state.job.state !== "running" || !state.job.functions.some((one) => one.running + one.waiting);
  const newer = state.jobs.find((job) => job.state === "running" && job.number > state.number && job.has_work);
  return isAtRest && newer ? newer.id : state.chosen;
}

async function poll() {
  clearTimeout(timer);
  const number = ++latest;
  const answer = await get("state", { job: location.hash.slice(1) || followed(), window: seconds }).catch(() => null);
  if (number !== latest) return;
  if (!isPaused && !document.hidden) timer = setTimeout(poll, POLL_MS);
  byId("lost").hidden = answer !== null;
  document.body.classList.toggle("is-stale", answer === null);
  if (answer !== null) {
    state = { ...answer, seconds };
    show();
  }
}

function show() {
  if (state === null) return;
  byId("problem").hidden = !state.problem;
  setText(byId("problem-text"), state.problem);
  byId("empty").hidden = Boolean(state.job || state.problem);
  byId("job").hidden = byId("pause").hidden = !state.job;
  showRows(byId("jobs"), "job-row", state.jobs, (job) => job.id, (link, job) => {
    link.href = `#${job.id}`;
    link.className = job.state;
    link.ariaCurrent = String(job.id === state.chosen);
    put(link, ".name", job.kind === "cluster" ? "Cluster" : job.name);
    put(link, ".note", job.state === "running" ? String(job.pid) : "ended");
  });
  for (const button of byId("windows").children) button.ariaPressed = String(Number(button.value) === seconds);
  if (state.job) {
    document.title = `${state.job.name} · zrt dashboard`;
    showJob(state);
    showTimeline(state, state.seconds, showStack);
  }
}

async function showStack(process) {
  inspected = process = state.job?.processes.find((one) => one.id === process.id) ?? process;
  setText(byId("stack-title"), `Stack of ${process.name}`);
  setText(byId("stack-about"), [`pid ${process.pid}`, activity(process), progress(process)].filter(Boolean).join(" · "));
  setText(byId("stack-text"), "Asking the process…");
  if (!byId("stack").open) byId("stack").showModal();
  const text = await get("stack", { process: process.id }).catch(() => "The dashboard's server does not answer.");
  if (inspected === process) setText(byId("stack-text"), text.replace(/^ {2}/gm, ""));
}

function setPaused(paused) {
  isPaused = paused;
  setText(byId("pause"), paused ? "Resume" : "Pause");
  if (paused) {
    clearTimeout(timer);
    latest++;
  } else poll();
}

byId("pause").onclick = () => setPaused(!isPaused);
byId("stack-again").onclick = () => showStack(inspected);
byId("stack").onclick = ({ target, offsetX, offsetY }) => {
  const isOutside = offsetX < 0 || offsetY < 0 || offsetX > target.offsetWidth || offsetY > target.offsetHeight;
  if (target === byId("stack") && isOutside) target.close();
};
for (const button of byId("windows").children) {
  button.onclick = () => {
    seconds = Number(button.value);
    poll();
  };
}
addEventListener("hashchange", poll);
addEventListener("resize", show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
document.addEventListener("visibilitychange", () => document.hidden || isPaused || poll());
poll();
