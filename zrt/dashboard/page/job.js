// One job, apart from its timeline.

import { byId, colorName, count, duration, fill, put, rate, setText, showRows, size } from "./dom.js";

const MAX_FUNCTIONS = 50;
const NEARLY_FULL = 0.9;
const STATES = { running: "running", ended: "ended", lost: "ended without a shutdown" };
const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);

export function showJob(state) {
  const { job } = state;
  const isRunning = job.state === "running";
  // While it runs, the rate is that of the last few seconds; afterwards, its average.
  const rateOf = (one) => (isRunning ? (state.rates[one.name]?.at(-1) ?? 0) : (one.done + one.failed) / job.age_seconds);
  setText(byId("name"), job.kind === "cluster" ? "Cluster" : job.name);
  setText(byId("state"), STATES[job.state]).className = `badge ${job.state}`;
  setText(byId("about"), about(state));
  for (const name of ["done", "running", "waiting", "failed"]) {
    setText(byId(name), count(total(job.functions.map((one) => one[name]))));
  }
  byId("failed").classList.toggle("is-bad", job.functions.some((one) => one.failed));
  setText(byId("rate"), rate(total(job.functions.map(rateOf))));
  showStreams(job);
  showFunctions(state, rateOf);
  showMemory(job);
  showFailures(state);
}

function about({ job, until }) {
  const age = duration(job.age_seconds);
  const time = job.state === "running" ? `up ${age}` : `ran for ${age}, until ${clock(until)}`;
  const start = job.started_as && `started as: ${[job.started_as, job.reason].filter(Boolean).join(", because ")}`;
  return [job.kind === "cluster" ? job.name : "Executor", `pid ${job.pid}`, time, start].filter(Boolean).join(" · ");
}

const clock = (time) => new Date(time * 1000).toLocaleTimeString();

function showStreams(job) {
  const live = job.streams.filter((stream) => !stream.has_ended);
  const streams = live.length ? live : job.streams.slice(-1);
  showRows(byId("streams"), "stream-row", streams, (stream) => stream.id, (card, stream) => {
    const held = total(stream.stages.map((stage) => stage.held_bytes));
    put(card, "h2", `Stream ${stream.id}`);
    put(card, ".note", stream.has_ended ? "ended" : `holds ${size(held)}${stream.limit_bytes ? ` of ${size(stream.limit_bytes)}` : ""}`);
    const load = (stage) => stage.busy_seconds / Math.max(stage.workers, 1);
    const most = Math.max(...stream.stages.map(load));
    showRows(card.querySelector("ol"), "stage-row", stream.stages, (_, index) => index, (row, stage) => {
      row.classList.toggle("is-slowest", stage.is_slowest);
      row.querySelector(".slowest").hidden = !stage.is_slowest;
      put(row, ".name", stage.name).title = stage.name;
      put(row, ".items", `${count(stage.items)} items`);
      put(row, ".workers", stage.workers ? `${stage.workers} process${stage.workers > 1 ? "es" : ""}` : "in the client");
      put(row, ".busy", `busy ${duration(stage.busy_seconds)}`);
      put(row, ".held", `${size(stage.held_bytes)} held`);
      fill(row.querySelector("i"), load(stage), most);
    });
  });
}

function showFunctions({ job, rates }, rateOf) {
  const all = job.functions.map((one, index) => ({ ...one, index }));
  const weight = (one) => 2 * Boolean(one.running + one.waiting) + Boolean(one.failed);
  const shown = all.toSorted((a, b) => weight(b) - weight(a)).slice(0, MAX_FUNCTIONS);
  shown.sort((a, b) => a.index - b.index);
  byId("functions").hidden = !all.length;
  byId("no-functions").hidden = all.length > 0;
  setText(byId("more-functions"), all.length > shown.length ? `${shown.length} of ${count(all.length)}; zrt status lists all` : "");
  showRows(byId("functions").tBodies[0], "function-row", shown, (one) => one.name, (row, one) => {
    const ended = one.done + one.failed;
    const submitted = ended + one.running + one.waiting;
    const [done, failed] = row.querySelectorAll("i");
    row.style.setProperty("--color", `var(${colorName(one.index)})`);
    put(row, ".name", one.name).title = one.name;
    fill(done, one.done, submitted);
    fill(failed, one.failed, submitted);
    put(row, ".percent", submitted ? `${Math.floor((100 * ended) / submitted)}%` : "");
    put(row, ".done", count(one.done));
    put(row, ".waiting", count(one.waiting));
    put(row, ".failed", count(one.failed)).classList.toggle("is-bad", one.failed > 0);
    put(row, ".rate", rate(rateOf(one)));
    const series = rates[one.name] ?? [];
    const most = Math.max(...series) || 1;
    const points = series.map((value, at) => `${(100 * at) / Math.max(series.length - 1, 1)},${20 - (20 * value) / most}`);
    row.querySelector("polyline").setAttribute("points", points.join(" "));
  });
}

function showMemory({ memory, processes, state }) {
  const limit = memory.limit_bytes;
  const rows = [
    ["Held", memory.held_bytes, "Values in memory, which the limit applies to"],
    ["Shared", memory.shared_bytes, "The shared memory of the job's processes, with what they keep for reuse"],
    ["Spilled", memory.spilled_bytes, "Values that were moved to disk"],
  ].filter(([, bytes]) => bytes !== null);
  if (rows.length === 1 && state === "running") {
    rows.push(["Resident", total(processes.map((one) => one.resident_bytes)), "The sum over processes"]);
  }
  setText(byId("limit"), limit ? `limit ${size(limit)}` : "no limit");
  showRows(byId("memory"), "memory-row", rows, ([name]) => name, (row, [name, bytes, meaning]) => {
    row.title = meaning;
    row.classList.toggle("is-full", name === rows[0][0] && limit > 0 && bytes > NEARLY_FULL * limit);
    put(row, "dt", name);
    put(row, ".size", size(bytes));
    row.querySelector(".meter").hidden = !limit;
    fill(row.querySelector("i"), bytes, limit);
  });
}

function showFailures({ failures, chosen }) {
  byId("no-failures").hidden = failures.length > 0;
  // One that is being read stays, even once newer ones have pushed it out.
  const ids = new Set(failures.map((failure) => failure.id));
  const open = [...byId("failures").querySelectorAll("[open]")];
  const kept = open.filter((row) => row.job === chosen).map((row) => row.failure);
  const shown = [...failures, ...kept.filter((failure) => !ids.has(failure.id))];
  showRows(byId("failures"), "failure-row", shown, (failure) => failure.id, (row, failure) => {
    Object.assign(row, { failure, job: chosen });
    put(row, ".name", failure.function);
    put(row, ".message", failure.text.split("\n")[0].replace(/^(The task|The function|Function '.*?') raised /, ""));
    put(row, ".when", `${failure.item < 0 ? "" : `item ${count(failure.item)} · `}${clock(failure.time)}`);
    put(row, "pre", failure.text);
  });
}
