// The run as exhibit.py describes it, with its references followed; and what is being looked at.

const run = JSON.parse(byId("run-data").textContent);
const tasks = run.tasks;
const tops = [];

tasks.forEach((task, index) => {
  task.index = index;
  task.parent = tasks[task.parent];
  task.depth = task.parent ? task.parent.depth + 1 : 0;
  task.tone = toneOf(task.state);
  task.attempts ??= [];
  task.findings = [];
  task.unseen = [];
  task.children = [];
  task.stretches = [];
  task.wrongBelow = task.findingsBelow = 0;
  task.place = (task.parent?.children ?? tops).push(task);
  for (const attempt of task.attempts) attempt.task = task;
});
for (const list of ["findings", "unseen"]) {
  for (const finding of run[list]) (finding.task = tasks[finding.task])?.[list].push(finding);
}
for (const task of tasks.toReversed()) {
  if (!task.parent) continue;
  task.parent.wrongBelow += task.wrongBelow + (task.tone === "wrong");
  task.parent.findingsBelow += task.findingsBelow + task.findings.length;
}

const root = tasks.find((task) => task.id === run.id);
const attempts = tasks.flatMap((task) => task.attempts);
const path = run.path.map(([index, begin, end]) => ({ task: tasks[index], begin, end }));
for (const stretch of path) stretch.task.stretches.push(stretch);
const arrows = run.arrows.map(([kind, index, from, to, sent, received]) => ({
  kind,
  task: tasks[index],
  from,
  to,
  sent,
  received,
}));
const arrowsByTask = once(() => groupBy(arrows, (arrow) => arrow.task));

const contents = once(() => {
  const { outputs, handlings, trees } = JSON.parse(byId("contents-data").textContent);
  const byTaskId = (rows) => groupBy(rows, (row) => row.task);
  return { outputs: byTaskId(outputs), handlings: byTaskId(handlings), all: handlings, trees };
});
const taskById = once(() => new Map(tasks.map((task) => [task.id, task])));

/** Of the attempt that counts, or else from the request to the outcome. */
function secondsOf(task) {
  const { begin, end } = task.attempts.at(-1) ?? task;
  return end - begin;
}

const wasRetried = (task) => task.attempts.length > 1;
const isProblem = (task) => task.tone === "wrong" || task.findings.length > 0;

function timeOfDay(seconds, options = { timeStyle: "medium" }) {
  return new Date((run.began + seconds) * 1000).toLocaleString(undefined, {
    hourCycle: "h23",
    ...options,
  });
}

const WHOLE_SECONDS = Math.max(run.seconds, 0.001);
const view = {
  chosen: null,
  matches: null, // A set of tasks, while there is a filter.
  begin: 0,
  end: WHOLE_SECONDS,
};
const announce = (change) => document.dispatchEvent(new Event(change));
const whenever = (changes, react) => changes.forEach((c) => document.addEventListener(c, react));

function choose(task) {
  view.chosen = task;
  announce("choice");
}

function zoom(begin, end) {
  const seconds = clamp(end - begin, Math.min(0.005, WHOLE_SECONDS), WHOLE_SECONDS);
  view.begin = clamp((begin + end - seconds) / 2, 0, WHOLE_SECONDS - seconds);
  view.end = view.begin + seconds;
  announce("zoom");
}

function zoomTo({ begin, end }) {
  const margin = (end - begin) / 10;
  zoom(begin - margin, end + margin);
}

function link(task) {
  const onclick = () => {
    choose(task);
    byId("tree").focus({ preventScroll: true });
  };
  return make("button.link.cut", { onclick, title: task.name }, task.name);
}
