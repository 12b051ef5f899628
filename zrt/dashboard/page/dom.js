// Every text reaches the page through textContent, so nothing that a job says can become markup.

export const byId = (id) => document.getElementById(id);

// Text that has not changed is left alone, which keeps a selection.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
  return element;
}

export const put = (parent, selector, text) => setText(parent.querySelector(selector), text);

// One copy of the template for each item. A row lasts as long as its key, and so does its focus.
export function showRows(parent, template, items, keyOf, update) {
  const keys = items.map((item, index) => String(keyOf(item, index)));
  const wanted = new Set(keys);
  const old = new Map();
  for (const row of [...parent.children]) {
    if (wanted.has(row.dataset.key)) old.set(row.dataset.key, row);
    else row.remove();
  }
  items.forEach((item, index) => {
    const row = old.get(keys[index]) ?? byId(template).content.firstElementChild.cloneNode(true);
    row.dataset.key = keys[index];
    if (parent.children[index] !== row) parent.insertBefore(row, parent.children[index] ?? null);
    update(row, item);
  });
}

export function fill(bar, part, whole) {
  bar.style.width = part > 0 && whole > 0 ? `max(2px, ${Math.min(100, (100 * part) / whole)}%)` : "0";
}

const COLORS = 8;
export const colorName = (index) => `--color-${Math.max(index, 0) % COLORS}`;

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
export const count = (number) => whole.format(number);
export const rate = (number) => (number > 0 && number < 10 ? number.toFixed(1) : count(number));

export function size(bytes) {
  for (const unit of ["B", "KiB", "MiB"]) {
    if (bytes < 1024) return `${bytes.toFixed(0)} ${unit}`;
    bytes /= 1024;
  }
  return `${bytes.toFixed(1)} GiB`;
}

export function duration(seconds) {
  if (seconds > 0 && seconds < 0.001) return `${(seconds * 1e6).toFixed(0)} µs`;
  if (seconds < 1) return `${(seconds * 1000).toFixed(0)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
