// The tree of tasks. Only the rows in view exist as elements, so its length costs nothing.

const ROW_HEIGHT = 26; // As in the style sheet.
const ROWS_BEYOND = 8;
const UNFOLDED_TASKS_MAX = 300; // A larger tree starts with only the ways to its problems open.
const INDENT_LEVELS_MAX = 20;

const tree = byId("tree");
const rowElements = new Map();
let rows = [];
let kept = null; // While there is a filter: its matches and their ancestors.

function unfoldAbove(task) {
  for (let above = task.parent; above; above = above.parent) above.unfolded = true;
}

function listRows() {
  rows = [];
  const pending = tops.toReversed();
  while (pending.length) {
    const task = pending.pop();
    if (kept && !kept.has(task) && task !== view.chosen) continue;
    rows.push(task);
    if (task.unfolded) for (const child of task.children.toReversed()) pending.push(child);
  }
  byId("rows").style.height = `${rows.length * ROW_HEIGHT}px`;
  repaintRows();
}

function keep(task) {
  for (let above = task; above && !kept.has(above); above = above.parent) kept.add(above);
  unfoldAbove(task);
}

function applyFilter() {
  kept = view.matches && new Set();
  view.matches?.forEach(keep);
  tree.scrollTop = 0;
  listRows();
}

function fold(task, unfolded) {
  task.unfolded = unfolded;
  listRows();
}

/** A piece of a track, given as fractions of its width. */
function piece(kind, from, to) {
  if (to < 0 || from > 1) return null;
  const element = make(`i.${kind}`);
  element.style.left = `min(${Math.max(from, 0) * 100}%, 100% - 2px)`;
  element.style.width = `${(Math.min(to, 1) - Math.max(from, 0)) * 100}%`;
  return element;
}

function trackOf(task) {
  const part = (time) => (time - view.begin) / (view.end - view.begin);
  const bar = (kind, { begin, end }) => piece(kind, part(begin), part(end));
  return make(
    ".track",
    bar(task.attempts.length || !task.children.length ? "wait" : task.tone, task),
    task.attempts.slice(-20).map((attempt) => bar(toneOf(attempt.state), attempt)),
    task.stretches.slice(-50).map((stretch) => bar("path", stretch)),
  );
}

function labelOf(task) {
  const folded = !task.unfolded;
  const flags = task.findings.length + (folded ? task.findingsBelow : 0);
  const told = task.state === "failed" && task.note ? [] : [wordOf(task.state)];
  const note = [...told, task.note].filter(Boolean).join(": ");
  const label = make(
    ".label",
    make("span.twist", { ariaHidden: "true" }, task.children.length > 0 && (folded ? "▸" : "▾")),
    make("span.sign", { role: "img", ariaLabel: wordOf(task.state) }, signOf(task.state)),
    make("span.name.cut", task.name),
    folded && task.children.length > 0 && make("span.faint", number(task.children.length)),
    folded &&
      task.wrongBelow > 0 &&
      make("span.badge.wrong", `${number(task.wrongBelow)} wrong below`),
    wasRetried(task) && make("span.badge.open", count(task.attempts.length, "attempt")),
    flags > 0 && make("span.badge.wrong", `⚑ ${count(flags, "finding")}`),
    task.unstarted && make("span.badge.open", task.unstarted),
    // The cause of a failure is more likely below it, so the eye is sent there.
    task.state !== "succeeded" &&
      make(`span.note.cut.${task.wrongBelow ? "faint" : "toned"}`, note),
  );
  label.style.paddingLeft = `${Math.min(task.depth, INDENT_LEVELS_MAX) * 16}px`;
  return label;
}

function rowOf(task, place) {
  const row = make(
    `.row.${task.tone}`,
    {
      id: `task-${task.index}`,
      role: "treeitem",
      ariaLevel: task.depth + 1,
      ariaPosInSet: task.place,
      ariaSetSize: (task.parent?.children ?? tops).length,
      ariaSelected: task === view.chosen,
      ariaExpanded: task.children.length ? Boolean(task.unfolded) : null,
      onclick: ({ target }) =>
        target.matches(".twist:not(:empty)") ? fold(task, !task.unfolded) : choose(task),
    },
    labelOf(task),
    make(".faint.cut", task.node),
    make(".number", task.state !== "not seen" && duration(secondsOf(task))),
    trackOf(task),
  );
  row.classList.toggle("context", Boolean(isDimmed(task)));
  row.style.top = `${place * ROW_HEIGHT}px`;
  return row;
}

function paintRows() {
  const first = Math.max(0, Math.floor(tree.scrollTop / ROW_HEIGHT) - ROWS_BEYOND);
  const last = Math.min(
    rows.length,
    first + Math.ceil(tree.clientHeight / ROW_HEIGHT) + 2 * ROWS_BEYOND,
  );
  for (const [place, element] of rowElements) {
    if (place >= first && place < last) continue;
    element.remove();
    rowElements.delete(place);
  }
  // Rows that stay are not touched, or the browser would lay them out again.
  for (let place = last - 1; place >= first; place--) {
    if (rowElements.has(place)) continue;
    rowElements.set(place, rowOf(rows[place], place));
    byId("rows").insertBefore(rowElements.get(place), rowElements.get(place + 1) ?? null);
  }
}

function repaintRows() {
  rowElements.clear();
  byId("rows").replaceChildren();
  paintRows();
}

/** A zoom changes only these. */
function repaintTracks() {
  for (const [place, element] of rowElements) element.lastChild.replaceWith(trackOf(rows[place]));
}

function revealChoice() {
  const task = view.chosen;
  tree.removeAttribute("aria-activedescendant");
  if (!task) return repaintRows();
  if (!rows.includes(task)) {
    kept ? keep(task) : unfoldAbove(task);
    listRows();
  }
  const top = rows.indexOf(task) * ROW_HEIGHT;
  const nearest = clamp(tree.scrollTop, top + ROW_HEIGHT - tree.clientHeight, top);
  const far = Math.abs(nearest - tree.scrollTop) > ROW_HEIGHT;
  tree.scrollTop = far ? top - tree.clientHeight / 2 : nearest;
  repaintRows();
  tree.setAttribute("aria-activedescendant", `task-${task.index}`);
}

/** Whether the key was one of the tree's. */
function steer(key) {
  const [task, page] = [view.chosen, Math.floor(tree.clientHeight / ROW_HEIGHT)];
  const steps = {
    ArrowDown: 1,
    ArrowUp: -1,
    PageDown: page,
    PageUp: -page,
    End: Infinity,
    Home: -Infinity,
  };
  if (key in steps) {
    choose(rows[clamp(rows.indexOf(task) + steps[key], 0, rows.length - 1)] ?? null);
  } else if (key === "ArrowRight" && task?.children.length) {
    task.unfolded ? steer("ArrowDown") : fold(task, true);
  } else if (key === "ArrowLeft" && task) {
    task.unfolded && task.children.length ? fold(task, false) : choose(task.parent ?? task);
  } else if (key === "Enter") {
    byId("panel").focus();
  } else {
    return false;
  }
  return true;
}

function startTree() {
  for (const task of tasks) {
    task.unfolded =
      tasks.length <= UNFOLDED_TASKS_MAX ||
      !task.parent ||
      task.wrongBelow + task.findingsBelow > 0;
  }
  tree.onscroll = paintRows;
  tree.onkeydown = (event) => {
    if (!event.altKey && !event.metaKey && steer(event.key)) event.preventDefault();
  };
  new ResizeObserver(paintRows).observe(tree);
  whenever(["choice"], revealChoice);
  whenever(["filter"], applyFilter);
  whenever(["zoom"], eachFrame(repaintTracks));
  listRows();
}
