// Elements and words. The scripts are joined into one module, in the order that page.py gives.
// Nothing in them parses HTML, so a task's text can only ever become text.

const byId = (id) => document.getElementById(id);

/** `make("p.faint", { title }, "text", child)`. Children that are false or null are skipped. */
function make(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  for (const part of parts.flat(Infinity)) {
    if (part instanceof Node || (part && typeof part === "string")) element.append(part);
    else if (part) Object.assign(element, part);
  }
  return element;
}

const number = (value) => value.toLocaleString("en-US");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** A function that does its work the first time that it is called. */
function once(work) {
  let value;
  return () => (value ??= work());
}

/** A function that does its work before the next frame, however often it is called. */
function eachFrame(work) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      work();
    });
  };
}

function duration(seconds) {
  if (seconds < 1) return `${Math.max(0, Math.round(seconds * 1000))}ms`;
  if (seconds < 59.95) return `${+seconds.toFixed(1)}s`;
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const rest = (value, unit) => (value ? String(value).padStart(2, "0") + unit : "");
  return hours ? `${hours}h${rest(minutes, "m")}` : `${minutes}m${rest(whole % 60, "s")}`;
}

function size(bytes) {
  const power = clamp(Math.floor(Math.log2(bytes || 1) / 10), 0, 5);
  return `${+(bytes / 1024 ** power).toFixed(1)}${"BKMGTP"[power]}`;
}

const tokensOf = (usage) => usage.input_tokens + usage.output_tokens;
const dollars = (cost) => `$${cost.toFixed(cost < 1 ? 4 : 2)}`;

const SIGNS = {
  succeeded: "✓",
  reused: "↺",
  running: "▸",
  queued: "○",
  held: "‖",
  cancelled: "–",
  "not seen": "?",
};
const TONES = {
  succeeded: "good",
  reused: "good",
  running: "open",
  queued: "open",
  held: "open",
  cancelled: "idle",
  "not seen": "open",
};
const signOf = (state) => SIGNS[state] ?? "✕";
const toneOf = (state) => TONES[state] ?? "wrong";
const wordOf = (state) => state.replace("_", " ");
const badge = (state) => make(`span.badge.${toneOf(state)}`, `${signOf(state)} ${wordOf(state)}`);

/** Null, if it would be empty. */
function section(heading, ...parts) {
  const content = parts.flat(Infinity).filter(Boolean);
  return content.length ? make("section", make("h3", heading), content) : null;
}

/** The first few, and a button that shows ten times as many. */
function some(items, most, show) {
  const shown = items.slice(0, most).map(show);
  if (items.length > most) {
    const more = make("button.link", `${number(items.length - most)} more…`);
    more.onclick = () => {
      more.replaceWith(...some(items.slice(most), Math.min(most * 10, 1000), show));
      byId("panel").focus({ preventScroll: true });
    };
    shown.push(more);
  }
  return shown;
}
