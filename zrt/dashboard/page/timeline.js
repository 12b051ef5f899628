// A row for each process: who it is, its work over time, and what it is running now.

import { byId, colorName, count, duration, put, setText, showRows, size } from "./dom.js";

const TICKS = { 10: [10, 7.5, 5, 2.5], 60: [60, 45, 30, 15], 900: [900, 675, 450, 225] };
const LABEL_PADDING = 5;
const MIN_LABELLED = 56; // pixels
const drawn = new WeakMap(); // for each canvas: its bars, and the time at its edges

export function showTimeline(state, seconds, onChoose) {
  const { job, until } = state;
  const hosts = new Set(job.processes.map((process) => process.host));
  const barsOf = (process) => [...(state.bars[process.id] ?? []).map(asBar), ...runningBar(process, until)];
  const hasNoCalls = (process) => process.role === "client" || process.role === "master";
  const isShown = (process) => process.state !== "ended" || job.state !== "running" || barsOf(process).length;
  const style = getComputedStyle(document.body);
  const indexes = new Map(job.functions.map(({ name }, index) => [name, index]));
  const palette = {
    of: (name) => style.getPropertyValue(indexes.has(name) ? colorName(indexes.get(name)) : "--muted"),
    bad: style.getPropertyValue("--bad"),
    label: style.getPropertyValue("--card"),
    font: `600 11px ${style.fontFamily}`,
  };
  const lanes = [];
  const rows = job.processes.filter((process) => !hasNoCalls(process) && isShown(process));
  showRows(byId("processes"), "process-row", rows, (process) => process.id, (row, process) => {
    row.classList.toggle("is-ended", process.state === "ended");
    row.classList.toggle("is-idle", process.function === null);
    put(row, ".name", hosts.size > 1 ? `${process.name} on ${process.host}` : process.name);
    put(row, ".usage", usage(process));
    put(row, ".doing", activity(process)).title = activity(process);
    put(row, ".age", progress(process));
    row.firstElementChild.onclick = () => onChoose(process);
    lanes.push([row.querySelector("canvas"), barsOf(process)]);
  });
  const { width, height } = lanes[0]?.[0].getBoundingClientRect() ?? {};
  for (const [canvas, bars] of lanes) {
    drawn.set(canvas, { bars, from: until - seconds, seconds });
    draw(canvas, width, height, palette);
  }
  const end = job.state === "running" ? "now" : "end";
  const labels = [...TICKS[seconds].map((ago) => `−${tick(ago)}`), end];
  byId("axis").replaceChildren(...labels.map((text) => setText(document.createElement("span"), text)));
  showRows(byId("others"), "other-row", job.processes.filter(hasNoCalls), (process) => process.id, (button, process) => {
    put(button, ".name", process.name);
    put(button, ".usage", usage(process) + (process.state === "stopped" ? " · stopped" : ""));
    button.disabled = process.role === "master";
    button.onclick = () => onChoose(process);
  });
}

function tick(seconds) {
  if (seconds < 60) return `${seconds} s`;
  return seconds % 60 ? duration(seconds) : `${seconds / 60} min`;
}

function asBar([start, end, busy, name, item, calls, failed, isMixed]) {
  return { start, end, busy, name, item, calls, failed, isMixed };
}

function runningBar({ function: name, age_seconds: busy, item }, end) {
  return name === null ? [] : [{ start: end - busy, end, busy, name, item: item ?? -1, calls: 1, isRunning: true }];
}

function usage({ pid, cpu_percent: cpu, resident_bytes: resident }) {
  const parts = [`pid ${pid}`, cpu !== null && `${cpu.toFixed(0)}% CPU`, resident !== null && size(resident)];
  return parts.filter(Boolean).join(" · ");
}

export const activity = (process) => process.nodes.join(", ") || (process.function ?? (process.state === "unknown" ? "" : process.state));

export function progress({ function: name, item, age_seconds: age, state }) {
  if (name === null) return "";
  const parts = [state === "stopped" && "stopped", item !== null && `item ${count(item)}`, `for ${duration(age)}`];
  return parts.filter(Boolean).join(" · ");
}

function draw(canvas, width, height, palette) {
  const { bars, from, seconds } = drawn.get(canvas);
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = palette.font;
  pen.textBaseline = "middle";
  const x = (time) => Math.round(Math.max(0, ((time - from) / seconds) * width));
  for (const bar of bars) {
    const left = x(bar.start);
    const span = x(bar.end) - left;
    const hasFailed = bar.failed === bar.calls;
    // A bar of many calls is paler by the time between them.
    pen.globalAlpha = Math.min(1, 0.4 + (0.7 * bar.busy) / Math.max(bar.end - bar.start, 1e-9));
    pen.fillStyle = hasFailed ? palette.bad : palette.of(bar.name);
    pen.fillRect(left, 0, Math.max(span - (bar.calls === 1 && span > 3), 1), height);
    pen.globalAlpha = 1;
    if (span > MIN_LABELLED && bar.busy > 0.7 * (bar.end - bar.start)) {
      pen.fillStyle = palette.label;
      pen.fillText(shortened(pen, bar.name, span - 2 * LABEL_PADDING), left + LABEL_PADDING, height / 2 + 0.5);
    }
  }
  // Failures come last, and have a shape of their own as well as a color.
  for (const bar of bars.filter((one) => one.failed)) {
    const at = x(bar.end) - 1;
    pen.fillStyle = palette.bad;
    pen.strokeStyle = palette.label;
    const mark = new Path2D(`M${at - 5} 0h10l-4 6V${height}h-2V6z`);
    pen.stroke(mark);
    pen.fill(mark);
  }
}

function shortened(pen, text, room) {
  const width = pen.measureText(text).width;
  if (width <= room) return text;
  let length = Math.floor((text.length * room) / width);
  while (length > 0 && pen.measureText(`${text.slice(0, length)}…`).width > room) length--;
  return `${text.slice(0, length)}…`;
}

function describe(bar) {
  const item = bar.item < 0 ? "" : `${bar.calls > 1 ? "up to " : ""}item ${count(bar.item)}`;
  const each = bar.calls > 1 ? `${count(bar.calls)} calls, ${duration(bar.busy / bar.calls)} each` : duration(bar.busy);
  const fate = bar.isRunning ? "still running" : bar.failed && (bar.calls > 1 ? `${count(bar.failed)} failed` : "failed");
  return `${bar.name}${bar.isMixed ? " and others" : ""}\n${[item, each, fate].filter(Boolean).join(" · ")}`;
}

function showTip({ target, clientX, clientY, pointerType }) {
  const tip = byId("tip");
  const lane = pointerType === "mouse" && drawn.get(target);
  const box = target.getBoundingClientRect();
  const time = lane && lane.from + ((clientX - box.left) / box.width) * lane.seconds;
  const distance = (bar) => Math.max(bar.start - time, time - bar.end, 0);
  const near = lane ? lane.bars.filter((bar) => distance(bar) < (3 * lane.seconds) / box.width) : [];
  tip.hidden = !near.length;
  if (near.length) {
    setText(tip, describe(near.sort((a, b) => distance(a) - distance(b))[0]));
    tip.style.left = `${Math.max(0, Math.min(clientX + 12, innerWidth - tip.offsetWidth - 24))}px`;
    tip.style.top = `${clientY + 16}px`;
  }
}

byId("processes").addEventListener("pointermove", showTip);
byId("processes").addEventListener("pointerleave", () => (byId("tip").hidden = true));
